import { createHash } from "node:crypto";
import { PackedMap } from "../../base/packed-map.js";
import { wildcardOver } from "../../base/wildcard.js";
import { pemBodies, toPem } from "../../certificates/der.js";
import type { CertificateChange, TlsIdentity } from "../../config/tls-settings.js";

const COUNT_BYTES = 4;
const DIGEST_LENGTH = 16;

/**
 * The certificates of the portable transport, as DER outside V8's heap. An identity is known by the digests of its
 * parts, so an issuer or a key that many share is kept once.
 */
export class CertificateTable {
  /** From a name to an identity's id: the digests of its key and its chain, with spaces between. */
  private readonly ids = new PackedMap();
  /** From a digest to the number of its uses, and the DER. */
  private readonly parts = new PackedMap();
  private scratch = Buffer.alloc(0);

  apply({ names, identity }: CertificateChange): void {
    const parts = identity ? [...pemBodies(identity.key), ...pemBodies(identity.chain)] : [];
    const id = parts.map((base64) => this.hold(base64, names.length)).join(" ");
    for (const name of names) {
      for (const digest of this.ids.getText(name)?.split(" ") ?? []) this.release(digest);
      if (identity) this.ids.set(name, id);
      else this.ids.delete(name);
    }
  }

  /** By exact name, then by wildcard. */
  find(name: string): string | undefined {
    return this.ids.getText(name) ?? this.ids.getText(wildcardOver(name));
  }

  identityOf(id: string): TlsIdentity {
    const [key, ...chain] = id.split(" ").flatMap((digest) => this.parts.get(digest)?.subarray(COUNT_BYTES) ?? []);
    return { key: toPem("PRIVATE KEY", key), chain: chain.map((der) => toPem("CERTIFICATE", der)).join("") };
  }

  /** It allocates no buffer, since thousands of them would leave the worker megabytes larger. */
  private hold(base64: string, uses: number): string {
    const digest = createHash("sha256").update(base64).digest("base64").slice(0, DIGEST_LENGTH);
    if (!this.parts.has(digest)) {
      if (this.scratch.length < COUNT_BYTES + base64.length)
        this.scratch = Buffer.alloc(2 * (COUNT_BYTES + base64.length));
      const length = this.scratch.write(base64, COUNT_BYTES, "base64");
      this.parts.set(digest, this.scratch.subarray(0, COUNT_BYTES + length));
    }
    const part = this.parts.get(digest);
    part?.writeUInt32LE(part.readUInt32LE() + uses);
    return digest;
  }

  private release(digest: string): void {
    const part = this.parts.get(digest);
    part?.writeUInt32LE(part.readUInt32LE() - 1);
    if (part?.readUInt32LE() === 0) this.parts.delete(digest);
  }
}

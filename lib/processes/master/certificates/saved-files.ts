// A master that replaces a dead one must serve the same certificates, whatever has become of their files. The keeper
// holds a few of them itself. Thousands would slow every save, so they go to a file, under a key that only the keeper has.
import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../../base/errors.js";
import { reportProgress } from "../../../base/progress.js";
import { loadCertificate, type LoadedCertificate } from "../../../certificates/certificate.js";
import type { LoadedTls, SavedCertificates, Snapshot } from "../../../certificates/load-tls.js";
import type { ServedFiles } from "../../../certificates/served-files.js";
import type { MasterState } from "../../ipc/keeper-messages.js";

const CIPHER = "aes-256-gcm";
/** Each key seals one file. */
const IV = Buffer.alloc(12);
const SNAPSHOT_NAME = /^certificates-[0-9a-f]{16}\.sealed$/;
const MOST_IN_KEEPER = 100;
const LINES_A_WRITE = 200;

/** A snapshot, and what is in it by fingerprint. */
interface Base {
  snapshot: Snapshot | null;
  certificates: Map<string, LoadedCertificate>;
}

export function isSameCertificate(one: LoadedCertificate, other: LoadedCertificate | undefined): boolean {
  return one === other || (one.file === other?.file && one.identity.chain === other.identity.chain);
}

/** What the last master served from files. Null, with a warning, if that is lost. */
export function restoreServedFiles({ tls, settings }: MasterState, warnings: string[]): ServedFiles | null {
  try {
    return { certificates: restoreCertificates(tls, settings.stateDir) };
  } catch (error) {
    warnings.push(`the last master's certificates cannot be restored, so only their files count: ${messageOf(error)}`);
    return null;
  }
}

function restoreCertificates({ saved, server, validities }: LoadedTls, stateDir: string): LoadedCertificate[] {
  if (!saved) {
    return (server?.certificates ?? []).map(({ chain, key }, at) => ({
      ...loadCertificate({ cert: chain, key }, undefined, { check() {} }),
      file: validities[at].file,
    }));
  }
  const { snapshot, added, removed, first } = saved;
  const all = byFingerprint([...(snapshot ? readSnapshot(stateDir, snapshot) : []), ...added]);
  for (const fingerprint of removed) all.delete(fingerprint);
  return [...all.values()].sort((a, b) => Number(b.fingerprint === first) - Number(a.fingerprint === first));
}

/** Writes one master's snapshots. Calls must not overlap. */
export class CertificateSaver {
  private base: Base = { snapshot: null, certificates: new Map() };

  constructor(
    private readonly stateDir: string,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  /** `give` passes the result to the keeper. If a snapshot cannot be written, the keeper gets it all. */
  async save(certificates: LoadedCertificate[], give: (saved: SavedCertificates) => Promise<void>): Promise<void> {
    const former = this.base.snapshot;
    const { added, removed } = this.differenceFromBase(certificates);
    if (added.length + removed.length > MOST_IN_KEEPER) {
      try {
        const snapshot = await writeSnapshot(this.stateDir, certificates);
        this.base = { snapshot, certificates: byFingerprint(certificates) };
      } catch (error) {
        this.onFailure(error);
      }
    }
    await give(this.differenceFromBase(certificates));
    if (former && former !== this.base.snapshot) await rm(join(this.stateDir, former.name)).catch(() => {});
  }

  /** Call it once the keeper has no other master's state to fall back on. */
  removeOtherSnapshots(): void {
    const others = readdirSync(this.stateDir).filter(
      (name) => SNAPSHOT_NAME.test(name) && name !== this.base.snapshot?.name,
    );
    for (const name of others) rmSync(join(this.stateDir, name), { force: true });
  }

  private differenceFromBase(certificates: LoadedCertificate[]): SavedCertificates {
    const { snapshot, certificates: before } = this.base;
    const now = byFingerprint(certificates);
    return {
      snapshot,
      added: certificates.filter((one) => !isSameCertificate(one, before.get(one.fingerprint))),
      removed: [...before.keys()].filter((fingerprint) => !now.has(fingerprint)),
      first: certificates.at(0)?.fingerprint ?? null,
    };
  }
}

export function byFingerprint(certificates: LoadedCertificate[]): Map<string, LoadedCertificate> {
  return new Map(certificates.map((one) => [one.fingerprint, one]));
}

/** Lines of JSON, sealed as one. It is not synced, since its key does not outlast the machine's memory. */
async function writeSnapshot(stateDir: string, certificates: LoadedCertificate[]): Promise<Snapshot> {
  const name = `certificates-${randomBytes(8).toString("hex")}.sealed`;
  const key = randomBytes(32);
  const cipher = createCipheriv(CIPHER, key, IV);
  function* pieces(): Iterable<Buffer> {
    for (let at = 0; at < certificates.length; at += LINES_A_WRITE) {
      reportProgress("saving the certificates", at, certificates.length);
      yield cipher.update(`${JSON.stringify(certificates.slice(at, at + LINES_A_WRITE))}\n`);
    }
    yield cipher.final();
  }
  try {
    await writeFile(join(stateDir, name), pieces(), { mode: 0o600, flag: "wx" });
  } catch (error) {
    await rm(join(stateDir, name)).catch(() => {});
    throw error;
  }
  return { version: 1, name, key: key.toString("base64"), tag: cipher.getAuthTag().toString("base64") };
}

function readSnapshot(stateDir: string, { name, key, tag }: Snapshot): LoadedCertificate[] {
  const decipher = createDecipheriv(CIPHER, Buffer.from(key, "base64"), IV).setAuthTag(Buffer.from(tag, "base64"));
  const lines = decipher.update(readFileSync(join(stateDir, name)));
  decipher.final();
  const certificates: LoadedCertificate[] = [];
  for (let at = 0, end; (end = lines.indexOf("\n", at)) >= 0; at = end + 1) {
    certificates.push(...(JSON.parse(lines.toString("utf8", at, end)) as LoadedCertificate[]));
    reportProgress("restoring the certificates", certificates.length);
  }
  return certificates;
}

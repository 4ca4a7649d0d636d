import { createPrivateKey, createPublicKey, type KeyObject } from "node:crypto";
import { codeOf, UsageError } from "../base/errors.js";
import { Der, encodeDer, Tag, toPem } from "./der.js";
import { bytesOf, type Passphrase, passphraseError, type PemBlock } from "./pem-blocks.js";
import { KeyAlgorithm, publicKeyId, publicKeyIn } from "./x509.js";

const SMALLEST_RSA_KEY = 2048;
/** The bytes of a private key, on P-256 and P-384. */
const CURVES: Record<string, number | undefined> = { "2a8648ce3d030107": 32, "2b81040022": 48 };
const OBJECT_ID = 0x06;
const RSA = Buffer.from(`300d0609${KeyAlgorithm.Rsa}0500`, "hex");
const EC = Buffer.from(`0607${KeyAlgorithm.Ec}`, "hex");
const VERSION_0 = Buffer.from("020100", "hex");
/** rustls's provider refuses an RSA key beyond these without saying why. */
const NATIVE = { bits: 8192, exponentBits: 33 };

export interface PrivateKey {
  /** PKCS #8, with no attributes. */
  pem: string;
  /** As `publicKeyId` gives it. */
  publicKey: string;
  isRsa: boolean;
  /** What it has that the native transport cannot use. */
  excess: string | null;
}

export function isKeyBlock({ label }: PemBlock): boolean {
  return label.endsWith("PRIVATE KEY");
}

/** The first key among the blocks. Throws `UsageError`. */
export function keyIn(file: string, blocks: PemBlock[], passphrase?: Passphrase): PrivateKey {
  const block = blocks.find(isKeyBlock);
  if (!block) {
    throw new UsageError(
      `${file} holds no PEM private key\nGive, as the key, the file that has a BEGIN PRIVATE KEY line.`,
    );
  }
  const key = readCommonForm(block) ?? readAnyForm(file, block, passphrase);
  if (key) return key;
  throw new UsageError(
    `the key in ${file} is of a kind that cannot be served\n` +
      `Use RSA of ${SMALLEST_RSA_KEY} bits or more, ECDSA on P-256 or P-384, or Ed25519.`,
  );
}

/** OpenSSL 3 takes half a millisecond to decode a key, so it gets only those that this cannot read. */
function readCommonForm(block: PemBlock): PrivateKey | null {
  try {
    const der = new Der(bytesOf(block));
    if (block.label === "PRIVATE KEY") return fromPkcs8(der);
    if (block.label === "RSA PRIVATE KEY") return fromPkcs8(new Der(pkcs8(RSA, der.encoded)));
    if (block.label !== "EC PRIVATE KEY") return null;
    const [version, secret, curve, point] = der.children;
    const key = encodeDer(Tag.Sequence, version.encoded, secret.encoded, point.encoded);
    return fromPkcs8(new Der(pkcs8(encodeDer(Tag.Sequence, EC, curve.children[0].encoded), key)));
  } catch {
    return null;
  }
}

function readAnyForm(file: string, { label, body }: PemBlock, passphrase: Passphrase): PrivateKey | null {
  const isEncrypted = label.startsWith("ENCRYPTED") || body.includes("Proc-Type: 4,ENCRYPTED");
  if (isEncrypted && !passphrase) throw passphraseError(`the key in ${file}`, passphrase);
  const text = `-----BEGIN ${label}-----${body.replace(/^[ \t]+|[ \t]+$/gm, "")}-----END ${label}-----`;
  let key: KeyObject;
  try {
    key = createPrivateKey({ key: text, passphrase: passphrase ?? undefined });
  } catch (error) {
    if (isEncrypted && codeOf(error) === "ERR_OSSL_EVP_UNSUPPORTED") {
      throw new UsageError(
        `the key in ${file} is encrypted with a cipher that is too old\n` +
          "Encrypt it again: openssl pkey -provider legacy -provider default -aes256 -in FILE -out key.pem",
      );
    }
    if (isEncrypted) throw passphraseError(`the key in ${file}`, passphrase);
    throw new UsageError(`the key in ${file} is damaged, or is not a TLS key\nCopy the file again from its source.`);
  }
  const publicKey = publicKeyIn(new Der(createPublicKey(key).export({ type: "spki", format: "der" })));
  return fromPkcs8(new Der(key.export({ type: "pkcs8", format: "der" })), publicKey) ?? fromNamedCurve(key, publicKey);
}

/** A key may spell its curve out, and only its name can be served. */
function fromNamedCurve(key: KeyObject, publicKey: string): PrivateKey | null {
  if (!["prime256v1", "secp384r1"].includes(key.asymmetricKeyDetails?.namedCurve ?? "")) return null;
  const named = createPrivateKey({ format: "jwk", key: key.export({ format: "jwk" }) });
  return fromPkcs8(new Der(named.export({ type: "pkcs8", format: "der" })), publicKey);
}

/** Null for a kind that OpenSSL and rustls do not both sign with. Throws if it is malformed. */
function fromPkcs8({ children: [, algorithm, { content }] }: Der, knownPublicKey?: string): PrivateKey | null {
  const [{ hex: id }, parameters] = algorithm.children;
  const key = (publicKey: string, excess: string | null = null): PrivateKey => {
    const pem = toPem("PRIVATE KEY", pkcs8(algorithm.encoded, content));
    return { pem, publicKey, isRsa: id === KeyAlgorithm.Rsa, excess };
  };
  if (id === KeyAlgorithm.Ed25519) return key(knownPublicKey ?? ed25519PublicKey(new Der(content).content));
  if (id === KeyAlgorithm.Ec) {
    const [, secret, ...rest] = new Der(content).children;
    if (parameters.tag !== OBJECT_ID || CURVES[parameters.hex] !== secret.content.length) return null;
    const point = rest.find(({ tag }) => tag === Tag.Context + 1)?.children[0].content.subarray(1);
    const publicKey = point ? publicKeyId(id, point) : knownPublicKey;
    return publicKey ? key(publicKey) : null;
  }
  if (id !== KeyAlgorithm.Rsa) return null;
  const numbers = new Der(content).children;
  const [version, modulus, exponent] = numbers;
  if (numbers.length < 9 || bitsOf(modulus) < SMALLEST_RSA_KEY) return null;
  return key(publicKeyId(id, modulus.content), excessOf(version, modulus, exponent));
}

function excessOf(version: Der, modulus: Der, exponent: Der): string | null {
  if (bitsOf(modulus) > NATIVE.bits) return `more than ${NATIVE.bits} bits`;
  if (bitsOf(exponent) > NATIVE.exponentBits) return `an exponent of over ${NATIVE.exponentBits} bits`;
  return version.number === 0 ? null : "more than two primes";
}

function bitsOf({ content }: Der): number {
  return (content.length - 1) * 8 + 32 - Math.clz32(content[0]);
}

/** A JWK is imported without OpenSSL's decoders, and its public half is computed. */
function ed25519PublicKey(secret: Buffer): string {
  const key = createPrivateKey({
    format: "jwk",
    key: { kty: "OKP", crv: "Ed25519", d: secret.toString("base64url"), x: "" },
  });
  return publicKeyId(KeyAlgorithm.Ed25519, Buffer.from(key.export({ format: "jwk" }).x ?? "", "base64url"));
}

function pkcs8(algorithm: Buffer, key: Buffer): Buffer {
  return encodeDer(Tag.Sequence, VERSION_0, algorithm, encodeDer(Tag.OctetString, key));
}

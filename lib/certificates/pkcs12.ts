// PKCS #12 (RFC 7292). Node can serve such a file, but cannot give its key, nor open one that OpenSSL 1 wrote.
import { createDecipheriv, createHash, createHmac, pbkdf2Sync } from "node:crypto";
import { UsageError } from "../base/errors.js";
import { Der, Tag } from "./der.js";
import { decryptRc2 } from "./rc2.js";

type ByOid<Value> = Record<string, Value | undefined>;

const RSADSI = "2a864886f70d";
const NIST = "60864801650304";
const DATA = `${RSADSI}010701`;
const ENCRYPTED_DATA = `${RSADSI}010706`;
const PBES2 = `${RSADSI}01050d`;
const PBKDF2 = `${RSADSI}01050c`;
const PBMAC1 = `${RSADSI}01050e`;
const Bag = { Key: `${RSADSI}010c0a0101`, EncryptedKey: `${RSADSI}010c0a0102`, Certificate: `${RSADSI}010c0a0103` };

const HASHES: ByOid<string> = {
  "2b0e03021a": "sha1",
  [`${NIST}0204`]: "sha224",
  [`${NIST}0201`]: "sha256",
  [`${NIST}0202`]: "sha384",
  [`${NIST}0203`]: "sha512",
  // The same in an HMAC.
  [`${RSADSI}0207`]: "sha1",
  [`${RSADSI}0208`]: "sha224",
  [`${RSADSI}0209`]: "sha256",
  [`${RSADSI}020a`]: "sha384",
  [`${RSADSI}020b`]: "sha512",
};
const CIPHERS: ByOid<[name: string, keyBytes: number]> = {
  [`${NIST}0102`]: ["aes-128-cbc", 16],
  [`${NIST}0116`]: ["aes-192-cbc", 24],
  [`${NIST}012a`]: ["aes-256-cbc", 32],
  [`${RSADSI}0307`]: ["des-ede3-cbc", 24],
  // PKCS #12's own schemes, which derive with SHA-1.
  [`${RSADSI}010c0103`]: ["des-ede3-cbc", 24],
  [`${RSADSI}010c0104`]: ["des-ede-cbc", 16],
  [`${RSADSI}010c0105`]: ["rc2", 16],
  [`${RSADSI}010c0106`]: ["rc2", 5],
};
/** Tools use 2,000 to 600,000. The master does nothing else meanwhile. */
const MOST_ITERATIONS = 1_000_000;

const enum Purpose {
  Key = 1,
  Iv = 2,
  Mac = 3,
}

/** The two families of schemes encode a passphrase differently. */
interface Passphrase {
  utf8: string;
  utf16: Buffer;
}

class UnsupportedScheme extends Error {}

/** DER: certificates, and keys in PKCS #8. */
export interface Pkcs12Contents {
  certificates: Buffer[];
  keys: Buffer[];
}

/** By its first bytes: a sequence that starts with version 3. */
export function isPkcs12(bytes: Buffer): boolean {
  const versionAt = 2 + Math.max(bytes[1] - 0x80, 0);
  return bytes[0] === Tag.Sequence && bytes.toString("hex", versionAt, versionAt + 4) === "02010330";
}

/** Returns null if the passphrase does not open it. Throws `UsageError`. */
export function openPkcs12(file: string, bytes: Buffer, passphrase: string | null): Pkcs12Contents | null {
  try {
    const [, safe, mac] = new Der(bytes).children as [Der, Der, Der?];
    const content = safe.children[1].content;
    for (const candidate of candidatesFor(passphrase)) {
      if (mac && !isAuthentic(content, mac, candidate)) continue;
      try {
        return contentsOf(content, candidate);
      } catch (error) {
        // With no MAC, only a failed decryption shows that the passphrase is wrong.
        if (mac || error instanceof UnsupportedScheme) throw error;
      }
    }
    return null;
  } catch (error) {
    throw new UsageError(
      error instanceof UnsupportedScheme
        ? `${file} is protected by a scheme that cannot be read\nConvert it: openssl pkcs12 -legacy -in FILE -out both.pem`
        : `${file} is a PKCS #12 file that is damaged or cut short\nCopy the file again from its source.`,
    );
  }
}

/** A file may have no passphrase, which some tools take as an empty text and others as no bytes at all. */
function candidatesFor(passphrase: string | null): Passphrase[] {
  const wide = (text: string): Buffer => Buffer.from(`${text}\0`, "utf16le").swap16();
  const none = [wide(""), Buffer.alloc(0)].map((utf16) => ({ utf8: "", utf16 }));
  if (passphrase === null) return none;
  // OpenSSL 1.0 widened each byte of UTF-8.
  const spellings = new Set([passphrase, Buffer.from(passphrase).toString("latin1")]);
  return [...Array.from(spellings, (text) => ({ utf8: passphrase, utf16: wide(text) })), ...none];
}

function isAuthentic(content: Buffer, mac: Der, passphrase: Passphrase): boolean {
  const [digestInfo, salt, iterations] = mac.children as [Der, Der, Der?];
  const [algorithm, digest] = digestInfo.children;
  const [id, parameters] = algorithm.children;
  const hash = known(HASHES, id.hex === PBMAC1 ? parameters.children[1].children[0] : id);
  const key =
    id.hex === PBMAC1
      ? deriveByPbkdf2(parameters.children[0], passphrase, digest.content.length)
      : derive(hash, passphrase, salt, iterations, Purpose.Mac, digest.content.length);
  return createHmac(hash, key).update(content).digest().equals(digest.content);
}

function contentsOf(content: Buffer, passphrase: Passphrase): Pkcs12Contents {
  const found: Pkcs12Contents = { certificates: [], keys: [] };
  for (const { children } of new Der(content).children.flatMap((part) => bagsOf(part, passphrase))) {
    const type = children[0].hex;
    const [value] = children[1].children;
    if (type === Bag.Certificate) found.certificates.push(value.children[1].content);
    else if (type === Bag.Key) found.keys.push(value.encoded);
    else if (type === Bag.EncryptedKey) found.keys.push(decrypt(value.children, passphrase).encoded);
  }
  return found;
}

function bagsOf({ children: [type, body] }: Der, passphrase: Passphrase): Der[] {
  if (type.hex === DATA) return new Der(body.content).children;
  if (type.hex !== ENCRYPTED_DATA) throw new UnsupportedScheme();
  return decrypt(body.children[0].children[1].children.slice(1), passphrase).children;
}

function decrypt([algorithm, { content }]: Der[], passphrase: Passphrase): Der {
  const [id, { children: parameters }] = algorithm.children;
  const [cipher, keyBytes] = known(CIPHERS, id.hex === PBES2 ? parameters[1].children[0] : id);
  const derived = (purpose: Purpose, length: number): Buffer =>
    derive("sha1", passphrase, parameters[0], parameters[1], purpose, length);
  const [key, iv] =
    id.hex === PBES2
      ? [deriveByPbkdf2(parameters[0], passphrase, keyBytes), parameters[1].children[1].content]
      : [derived(Purpose.Key, keyBytes), derived(Purpose.Iv, 8)];
  if (cipher === "rc2") return new Der(decryptRc2(key, iv, content));
  const decipher = createDecipheriv(cipher, key, iv);
  return new Der(Buffer.concat([decipher.update(content), decipher.final()]));
}

function deriveByPbkdf2({ children: [id, parameters] }: Der, { utf8 }: Passphrase, usualLength: number): Buffer {
  if (id.hex !== PBKDF2) throw new UnsupportedScheme();
  const [salt, iterations, ...rest] = parameters.children;
  const length = rest.find(({ tag }) => tag === Tag.Integer)?.number ?? usualLength;
  const hmac = rest.find(({ tag }) => tag === Tag.Sequence)?.children[0];
  if (length > 64) throw new UnsupportedScheme();
  return pbkdf2Sync(utf8, salt.content, countOf(iterations), length, hmac ? known(HASHES, hmac) : "sha1");
}

/** RFC 7292, appendix B.2. */
function derive(
  hash: string,
  { utf16 }: Passphrase,
  salt: Der,
  iterations: Der | undefined,
  purpose: Purpose,
  length: number,
): Buffer {
  const blockSize = hash === "sha384" || hash === "sha512" ? 128 : 64;
  const repeated = (bytes: Buffer): Buffer =>
    bytes.length === 0 ? bytes : Buffer.alloc(Math.ceil(bytes.length / blockSize) * blockSize, bytes);
  const input = Buffer.concat([repeated(salt.content), repeated(utf16)]);
  let output = Buffer.alloc(0);
  while (output.length < Math.min(length, blockSize)) {
    let digest: Buffer = Buffer.concat([Buffer.alloc(blockSize, purpose), input]);
    for (let left = countOf(iterations); left > 0; left--) digest = createHash(hash).update(digest).digest();
    output = Buffer.concat([output, digest]);
    const addend = Buffer.alloc(blockSize, digest);
    for (let at = input.length - 1, sum = 0; at >= 0; at--) {
      sum = input[at] + addend[at % blockSize] + (at % blockSize === blockSize - 1 ? 1 : sum >> 8);
      input[at] = sum;
    }
  }
  return output.subarray(0, length);
}

function countOf(iterations: Der | undefined): number {
  const count = iterations?.number ?? 1;
  if (!(count >= 1 && count <= MOST_ITERATIONS)) throw new UnsupportedScheme();
  return count;
}

function known<Value>(table: ByOid<Value>, id: Der): Value {
  const value = table[id.hex];
  if (value === undefined) throw new UnsupportedScheme();
  return value;
}

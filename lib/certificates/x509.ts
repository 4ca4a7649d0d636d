// Reads what the router needs to know of a certificate (RFC 5280 §4.1). It verifies nothing.
import { Der, Tag } from "./der.js";

export const KeyAlgorithm = { Rsa: "2a864886f70d010101", Ec: "2a8648ce3d0201", Ed25519: "2b6570" } as const;

const COMMON_NAME = "550403";
const ATTRIBUTES: Record<string, string | undefined> = { [COMMON_NAME]: "CN", "55040a": "O", "550406": "C" };
const Extension = { KeyId: "551d0e", AltNames: "551d11", Constraints: "551d13", IssuerKeyId: "551d23" } as const;
const DNS_NAME = 0x82;
const KEY_ID = 0x80;
const HOST_NAME = /^(?:\*\.)?[\w-]+(?:\.[\w-]+)*$/;

export interface CertificateFacts {
  /** Its DNS alternative names, or else its common name, in lower case. */
  names: string[];
  /** In milliseconds since 1970. */
  notBefore: number;
  notAfter: number;
  /** Such as `C=US, O=Let's Encrypt, CN=R11`. The issuer chose it, so escape it where it is shown. */
  issuer: string;
}

export interface X509 extends CertificateFacts {
  /** As `publicKeyId` gives it. */
  publicKey: string;
  signatureAlgorithm: string;
  isCa: boolean;
  hasAltNames: boolean;
  subjectDer: string;
  issuerDer: string;
  keyId: string | undefined;
  issuerKeyId: string | undefined;
}

/** Throws if it is malformed. */
export function parseX509(bytes: Buffer): X509 {
  const [signed, algorithm, signature] = new Der(bytes).children;
  if (signature.tag !== Tag.BitString) throw new RangeError("it has no signature");
  const fields = signed.children;
  const [, , issuer, validity, subject, keyInfo, ...rest] = fields[0].tag === Tag.Context ? fields.slice(1) : fields;
  const extensions = new Map<string, Der>();
  for (const { children } of rest.find(({ tag }) => tag === Tag.Context + 3)?.children[0].children ?? []) {
    extensions.set(children[0].hex, children[children.length - 1]);
  }
  const extension = (id: string): Der | undefined => extensions.get(id)?.children[0];
  const altNames = extension(Extension.AltNames)?.children;
  const constraint = extension(Extension.Constraints)?.children.at(0);
  const [notBefore, notAfter] = validity.children;
  return {
    names: namesOf(altNames ?? [], subject),
    notBefore: timeOf(notBefore),
    notAfter: timeOf(notAfter),
    issuer: attributesOf(issuer)
      .map((attribute) => attribute.join("="))
      .join(", "),
    publicKey: publicKeyIn(keyInfo),
    signatureAlgorithm: algorithm.hex,
    isCa: constraint?.tag === Tag.Boolean && constraint.number !== 0,
    hasAltNames: altNames !== undefined,
    subjectDer: subject.text("latin1"),
    issuerDer: issuer.text("latin1"),
    keyId: extension(Extension.KeyId)?.hex,
    issuerKeyId: extension(Extension.IssuerKeyId)?.children.find(({ tag }) => tag === KEY_ID)?.hex,
  };
}

export function isIssuedBy({ issuerDer, issuerKeyId }: X509, { subjectDer, keyId }: X509): boolean {
  return issuerDer === subjectDer && (!issuerKeyId || !keyId || issuerKeyId === keyId);
}

/** The same text for a public key and its private key. `value` is an RSA modulus, a curve's point or an Ed25519 key. */
export function publicKeyId(algorithm: string, value: Buffer): string {
  if (algorithm !== KeyAlgorithm.Ec) return value.toString("latin1");
  // A point may be compressed in only one of the two, to its x and the parity of its y.
  const isCompressed = value[0] < 4;
  const x = value.toString("latin1", 1, isCompressed ? value.length : (value.length + 1) / 2);
  return `${value[isCompressed ? 0 : value.length - 1] & 1}${x}`;
}

/** The `publicKeyId` of a SubjectPublicKeyInfo. */
export function publicKeyIn(keyInfo: Der): string {
  const [parameters, bits] = keyInfo.children;
  const algorithm = parameters.children[0].hex;
  const value = bits.content.subarray(1);
  return publicKeyId(algorithm, algorithm === KeyAlgorithm.Rsa ? new Der(value).children[0].content : value);
}

function namesOf(altNames: Der[], subject: Der): string[] {
  let names = altNames.filter(({ tag }) => tag === DNS_NAME).map((name) => name.text("latin1"));
  if (names.length === 0) names = attributesOf(subject).flatMap(([type, value]) => (type === "CN" ? value : []));
  const hosts = names.map((name) => name.replace(/\.$/, "")).filter((name) => HOST_NAME.test(name));
  return [...new Set(hosts.map((name) => name.toLowerCase()))];
}

function attributesOf(name: Der): [type: string, value: string][] {
  const attributes: [string, string][] = [];
  for (const set of name.children) {
    for (const { children } of set.children) {
      const [id, value] = children;
      const type = ATTRIBUTES[id.hex];
      if (!type) continue;
      const isWide = value.tag === Tag.BmpString;
      attributes.push([type, isWide ? Buffer.from(value.content).swap16().toString("utf16le") : value.text("utf8")]);
    }
  }
  return attributes;
}

function timeOf(time: Der): number {
  const text = time.text("latin1");
  const century = time.tag !== Tag.UtcTime ? "" : text < "50" ? "20" : "19";
  const parts = /^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?/.exec(century + text);
  if (!parts) throw new RangeError("a date is malformed");
  const [, year, month, day, hour, minute, second = "0"] = parts;
  return Date.UTC(+year, +month - 1, +day, +hour, +minute, +second);
}

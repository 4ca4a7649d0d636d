import { createHash, createPrivateKey, createPublicKey, webcrypto, X509Certificate } from "node:crypto";
import * as x509 from "@peculiar/x509";
import { messageOf } from "../../base/errors.js";
import type { TlsIdentity } from "../../config/tls-settings.js";
import { namesOf } from "../certificate.js";
import { AcmeError } from "./error.js";
import { newKey } from "./job.js";

const ECDSA = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const LONGEST_COMMON_NAME = 64;
const ACME_IDENTIFIER = "1.3.6.1.5.5.7.1.31";
const OCTET_STRING = 0x04;
const DAY_MS = 86_400_000;
const LONGEST_CHAIN = 10;
const CERTIFICATE_BLOCK = /-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g;

async function keyPair(pem: string): Promise<webcrypto.CryptoKeyPair> {
  const { subtle } = webcrypto;
  const pkcs8 = createPrivateKey(pem).export({ type: "pkcs8", format: "der" });
  const spki = createPublicKey(pem).export({ type: "spki", format: "der" });
  return {
    privateKey: await subtle.importKey("pkcs8", pkcs8, ECDSA, false, ["sign"]),
    publicKey: await subtle.importKey("spki", spki, ECDSA, true, ["verify"]),
  };
}

function alternativeNames(names: string[], isCritical = false): x509.Extension {
  const entries = names.map((value) => ({ type: "dns" as const, value }));
  return new x509.SubjectAlternativeNameExtension(entries, isCritical);
}

/** As base64url DER. Some authorities want a common name, which a long name does not fit in. */
export async function certificateRequest(names: string[], key: string): Promise<string> {
  const commonName = names.find((name) => name.length <= LONGEST_COMMON_NAME);
  const request = await x509.Pkcs10CertificateRequestGenerator.create({
    name: commonName ? [{ CN: [commonName] }] : [],
    keys: await keyPair(key),
    signingAlgorithm: ECDSA,
    extensions: [alternativeNames(names, !commonName)],
  });
  return Buffer.from(request.rawData).toString("base64url");
}

/** RFC 8737 section 3: self-signed, for this name alone, with the digest in a critical extension. */
export async function alpnIdentity(name: string, keyAuthorization: string): Promise<TlsIdentity> {
  const key = newKey();
  const digest = createHash("sha256").update(keyAuthorization).digest();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: "CN=ACME challenge",
    notBefore: new Date(Date.now() - DAY_MS),
    notAfter: new Date(Date.now() + DAY_MS),
    keys: await keyPair(key),
    signingAlgorithm: ECDSA,
    extensions: [
      alternativeNames([name]),
      new x509.Extension(ACME_IDENTIFIER, true, Uint8Array.of(OCTET_STRING, digest.length, ...digest)),
    ],
  });
  return { chain: `${certificate.toString("pem")}\n`, key };
}

/** RFC 9773 section 4.1. Null for a certificate that cannot be read, or does not name its issuer's key. */
export function renewalId(chain: string): string | null {
  try {
    const leaf = new X509Certificate(chain);
    const keyId = new x509.X509Certificate(leaf.raw).getExtension(x509.AuthorityKeyIdentifierExtension)?.keyId;
    if (!keyId) return null;
    // The serial is given as DER has it, with a zero before a high bit.
    const serial = leaf.serialNumber.replace(/^(?=[89A-F])/i, "00");
    return [keyId, serial].map((hex) => Buffer.from(hex, "hex").toString("base64url")).join(".");
  } catch {
    return null;
  }
}

/** Takes only the certificates from what an authority sent, and throws unless they can serve `names` with `key`. */
export function issuedIdentity(pem: string, key: string, names: string[]): TlsIdentity {
  try {
    const blocks = pem.match(CERTIFICATE_BLOCK) ?? [];
    if (blocks.length === 0) throw new Error("it is not PEM");
    if (blocks.length > LONGEST_CHAIN) throw new Error(`its chain has over ${LONGEST_CHAIN} certificates`);
    if (blocks.length !== pem.split("-----BEGIN ").length - 1) throw new Error("it is cut short, or holds other PEM");
    const chain = blocks.map((block) => new X509Certificate(block));
    checkChain(chain, key, names);
    return { chain: chain.join(""), key };
  } catch (error) {
    throw new AcmeError("refused", `the certificate that the authority sent cannot be used: ${messageOf(error)}`);
  }
}

function checkChain([leaf, issuer]: X509Certificate[], key: string, names: string[]): void {
  if (!leaf.checkPrivateKey(createPrivateKey(key))) throw new Error("it is for another key");
  const held = namesOf(leaf);
  const missing = names.filter((name) => !held.includes(name));
  if (missing.length > 0) throw new Error(`it is not for ${missing.join(", ")}`);
  if (issuer && !leaf.verify(issuer.publicKey)) throw new Error("the next certificate in its chain did not sign it");
  const now = Date.now();
  if (Date.parse(leaf.validTo) <= now || Date.parse(leaf.validFrom) > now + DAY_MS) {
    throw new Error(`it is valid from ${leaf.validFrom} to ${leaf.validTo}. Check this machine's clock`);
  }
}

import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { UsageError } from "../base/errors.js";
import { pemName, readPem } from "../config/pem.js";
import type { CertificateFiles } from "../config/router-settings.js";
import type { TlsIdentity } from "../config/tls-settings.js";

const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^]*?)-----END \1-----/g;
const CURVES = ["prime256v1", "secp384r1"];
const SMALLEST_RSA_KEY = 2048;

export interface PemBlock {
  label: string;
  text: string;
}

export interface LoadedCertificate {
  file: string;
  leaf: X509Certificate;
  identity: TlsIdentity;
}

/**
 * Reads a chain and its key, which may share a file. The chain comes back with the key's own certificate first, and
 * the key as PKCS #8, so that both transports are given the same thing. `origins` name the two where they are text.
 */
export function loadCertificate(
  { cert, key }: CertificateFiles,
  origins = { cert: "cert", key: "key" },
): LoadedCertificate {
  const names = { cert: pemName(cert, origins.cert), key: pemName(key, origins.key) };
  const certificates = certificatesIn(names.cert, readBlocks(cert, "certificate", names.cert));
  return pair(names, certificates, keyIn(names.key, readBlocks(key, "key", names.key)));
}

/** The certificates of a file of authorities, as PEM. */
export function loadAuthorities(value: string, origin = "ca"): string {
  const name = pemName(value, origin);
  return certificatesIn(name, readBlocks(value, "file of authorities", name)).join("");
}

export function pair(files: CertificateFiles, certificates: X509Certificate[], key: KeyObject): LoadedCertificate {
  const leaf = certificates.find((certificate) => certificate.checkPrivateKey(key));
  if (!leaf) {
    throw new UsageError(
      `the key in ${files.key} does not match the certificate in ${files.cert}\n` +
        "Give the key that this certificate was issued for.",
    );
  }
  const identity = {
    chain: orderChain(leaf, certificates).join(""),
    key: key.export({ type: "pkcs8", format: "pem" }).toString(),
  };
  try {
    createSecureContext({ cert: identity.chain, key: identity.key });
  } catch (error) {
    const { reason, message } = error as Error & { reason?: string };
    throw new UsageError(
      `the certificate in ${files.cert} cannot be served: ${reason ?? message}\nHave it issued again.`,
    );
  }
  return { file: files.cert, leaf, identity };
}

/** The DNS names among its alternative names, or else its common name, in lower case. */
export function namesOf({ subjectAltName = "", subject = "" }: X509Certificate): string[] {
  // Node quotes a value that holds a comma, and escapes the comma, so no value can pass for two.
  const alternatives = subjectAltName.split(", ").filter((entry) => entry.startsWith("DNS:"));
  const entries = alternatives.length > 0 ? alternatives : subject.split("\n").filter((line) => line.startsWith("CN="));
  const names = entries.map((entry) => entry.replace(/^DNS:|^CN=|\.$/g, "").toLowerCase());
  return [...new Set(names.filter((name) => /^(?:\*\.)?[\w-]+(?:\.[\w-]+)*$/.test(name)))];
}

export function readBlocks(value: string, what: string, name = value): PemBlock[] {
  const content = readPem(value, what);
  if (content.split("-----BEGIN ").length !== content.split("-----END ").length) {
    throw new UsageError(`${name} is cut short: a BEGIN line has no END line\nCopy the file again from its source.`);
  }
  return Array.from(content.matchAll(PEM_BLOCK), ([text, label]) => ({
    label,
    text: text
      .split("\n")
      .map((line) => line.trim())
      .join("\n"),
  }));
}

export function certificatesIn(file: string, blocks: PemBlock[]): X509Certificate[] {
  const certificates = blocks.filter((block) => block.label === "CERTIFICATE");
  if (certificates.length === 0) {
    const mend = blocks.length
      ? `It holds a ${blocks[0].label.toLowerCase()}: give the file that has a BEGIN CERTIFICATE line.`
      : "If it is DER, convert it: openssl x509 -inform der -in FILE -out cert.pem";
    throw new UsageError(`${file} holds no PEM certificate\n${mend}`);
  }
  return certificates.map((block, index) => {
    try {
      return new X509Certificate(block.text);
    } catch {
      throw new UsageError(`certificate ${index + 1} in ${file} is damaged\nCopy the file again from its source.`);
    }
  });
}

export function keyIn(file: string, blocks: PemBlock[]): KeyObject {
  const block = blocks.find(({ label }) => label.endsWith("PRIVATE KEY"));
  if (!block) {
    throw new UsageError(
      `${file} holds no PEM private key\nGive, as the key, the file that has a BEGIN PRIVATE KEY line.`,
    );
  }
  if (/^ENCRYPTED/.test(block.label) || block.text.includes("Proc-Type: 4,ENCRYPTED")) {
    throw new UsageError(`the key in ${file} is encrypted\nDecrypt it: openssl pkey -in FILE -out key.pem`);
  }
  let key: KeyObject;
  try {
    key = createPrivateKey(block.text);
  } catch {
    throw new UsageError(`the key in ${file} is damaged, or is not a TLS key\nCopy the file again from its source.`);
  }
  if (!isServable(key)) {
    throw new UsageError(
      `the key in ${file} is of a kind that cannot be served\n` +
        `Use RSA of ${SMALLEST_RSA_KEY} bits or more, ECDSA on P-256 or P-384, or Ed25519.`,
    );
  }
  return key;
}

/** What both OpenSSL and rustls sign with. */
function isServable({ asymmetricKeyType: type, asymmetricKeyDetails: details }: KeyObject): boolean {
  if (type === "rsa") return (details?.modulusLength ?? 0) >= SMALLEST_RSA_KEY;
  if (type === "ec") return CURVES.includes(details?.namedCurve ?? "");
  return type === "ed25519";
}

/** Each certificate is followed by its issuer. Any others, such as cross-signed roots, keep their order at the end. */
function orderChain(leaf: X509Certificate, certificates: X509Certificate[]): string[] {
  const chain = [leaf];
  for (const subject of chain) {
    const issuer = certificates.find((other) => !chain.includes(other) && subject.checkIssued(other));
    if (issuer) chain.push(issuer);
  }
  return [...new Set([...chain, ...certificates].map((certificate) => certificate.toString()))];
}

import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import type { TlsIdentity } from "./tls-settings.js";
import { UsageError } from "../ipc/failure.js";
import { readText } from "./text-file.js";

const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^]*?)-----END \1-----/g;
const CURVES = ["prime256v1", "secp384r1"];
const SMALLEST_RSA_KEY = 2048;

interface PemBlock {
  label: string;
  text: string;
}

/**
 * Reads a chain and its key, which may share a file. The chain comes back with the key's own certificate first, and
 * the key as PKCS #8, so that both transports are given the same thing.
 */
export function loadCertificate(files: { cert: string; key: string }): TlsIdentity {
  const certificates = readCertificates(files.cert);
  const key = readKey(files.key);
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
  return identity;
}

/** Says so if clients will refuse the certificate for its dates. That is no reason not to start. */
export function certificateWarning(identity: TlsIdentity, now = Date.now()): string | null {
  const { validFrom, validTo } = new X509Certificate(identity.chain);
  if (now > Date.parse(validTo)) return `the TLS certificate expired on ${validTo}; renew it`;
  if (now < Date.parse(validFrom)) return `the TLS certificate is not valid until ${validFrom}; check the clock`;
  return null;
}

function readPem(file: string, what: string): PemBlock[] {
  const content = readText(file, what);
  if (content.split("-----BEGIN ").length !== content.split("-----END ").length) {
    throw new UsageError(`${file} is cut short: a BEGIN line has no END line\nCopy the file again from its source.`);
  }
  return Array.from(content.matchAll(PEM_BLOCK), ([text, label]) => ({
    label,
    text: text
      .split("\n")
      .map((line) => line.trim())
      .join("\n"),
  }));
}

function readCertificates(file: string): X509Certificate[] {
  const blocks = readPem(file, "certificate");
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

function readKey(file: string): KeyObject {
  const block = readPem(file, "key").find(({ label }) => label.endsWith("PRIVATE KEY"));
  if (!block) {
    throw new UsageError(
      `${file} holds no PEM private key\nSet --tls-key (tls.key) to the file that has a BEGIN PRIVATE KEY line.`,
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

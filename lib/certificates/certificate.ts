import { createHash, type X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { BoundedMap } from "../base/bounded-map.js";
import { UsageError } from "../base/errors.js";
import { pemName } from "../config/pem.js";
import type { CertificateFiles } from "../config/router-settings.js";
import type { TlsIdentity } from "../config/tls-settings.js";
import { Der, toPem } from "./der.js";
import { bytesOf, type Passphrase, type PemBlock, readBlocks } from "./pem-blocks.js";
import { keyIn, type PrivateKey } from "./private-key.js";
import { type CertificateFacts, isIssuedBy, parseX509, type X509 } from "./x509.js";

export interface Certificate extends X509 {
  pem: string;
}

/** Plain data that survives JSON. It crosses between releases, so its field names must not change. */
export interface LoadedCertificate extends CertificateFacts, Pick<PrivateKey, "isRsa" | "excess"> {
  file: string;
  /** Of the leaf. */
  fingerprint: string;
  identity: TlsIdentity;
}

/** By their PEM. Thousands of chains may share a few issuers. */
const issuers = new BoundedMap<Certificate>(64);

/**
 * OpenSSL has the last word on a chain, and takes a millisecond for it. So of many, it is asked about the first few,
 * and then about one of each kind: it judges by the algorithms and the issuers.
 */
export class ChainChecker {
  private static readonly FEW = 32;
  private readonly kinds = new Set<string>();
  private count = 0;

  check(file: string, [leaf, ...rest]: Certificate[], { chain, key }: TlsIdentity): void {
    const kind = [leaf.signatureAlgorithm, isIssuedBy(leaf, leaf), ...rest.map(({ pem }) => pem.slice(-100))].join();
    if (++this.count > ChainChecker.FEW && this.kinds.has(kind)) return;
    try {
      createSecureContext({ cert: chain, key });
    } catch (error) {
      const { reason, message } = error as Error & { reason?: string };
      throw new UsageError(`the certificate in ${file} cannot be served: ${reason ?? message}\nHave it issued again.`);
    }
    this.kinds.add(kind);
  }
}

/**
 * Reads a chain and its key, which may share a file. The chain comes back with the key's own certificate first, and
 * the key as PKCS #8, so that both transports are given the same thing. `origins` name the two where they are text.
 */
export function loadCertificate(
  { cert, key, passphrase }: { cert: string; key: string; passphrase?: Passphrase },
  origins = { cert: "cert", key: "key" },
  checker: Pick<ChainChecker, "check"> = new ChainChecker(),
): LoadedCertificate {
  const names = { cert: pemName(cert, origins.cert), key: pemName(key, origins.key) };
  const blocks = readBlocks(cert, "certificate", names.cert, passphrase);
  const certificates = certificatesIn(names.cert, blocks);
  const keyBlocks = key === cert ? blocks : readBlocks(key, "key", names.key, passphrase);
  return pair(names, certificates, keyIn(names.key, keyBlocks, passphrase), checker);
}

/** The certificates of a file of authorities, as PEM. */
export function loadAuthorities(value: string, origin = "ca"): string {
  const name = pemName(value, origin);
  return certificatesIn(name, readBlocks(value, "file of authorities", name))
    .map(({ pem }) => pem)
    .join("");
}

export function pair(
  files: CertificateFiles,
  certificates: Certificate[],
  key: PrivateKey,
  checker: Pick<ChainChecker, "check">,
): LoadedCertificate {
  const leaf = certificates.find(({ publicKey }) => publicKey === key.publicKey);
  if (!leaf) {
    throw new UsageError(
      `the key in ${files.key} does not match the certificate in ${files.cert}\n` +
        "Give the key that this certificate was issued for.",
    );
  }
  const chain = orderChain(leaf, certificates);
  const identity = { chain: [...new Set(chain.map(({ pem }) => pem))].join(""), key: key.pem };
  checker.check(files.cert, chain, identity);
  const { names, notBefore, notAfter, issuer } = leaf;
  const fingerprint = createHash("sha256").update(leaf.pem).digest("base64url");
  return {
    file: files.cert,
    fingerprint,
    names,
    notBefore,
    notAfter,
    issuer,
    isRsa: key.isRsa,
    excess: key.excess,
    identity,
  };
}

/** Throws `UsageError`. */
export function checkForNativeTransport({ file, excess }: LoadedCertificate): void {
  if (excess === null) return;
  throw new UsageError(
    `the certificate in ${file} has an RSA key with ${excess}, which the native transport cannot use\n` +
      "Have it issued for another key, or start with --transport portable.",
  );
}

/** The DNS names among its alternative names, or else its common name, in lower case. */
export function namesOf({ raw }: X509Certificate): string[] {
  return parseX509(raw).names;
}

export function certificatesIn(file: string, blocks: PemBlock[]): Certificate[] {
  const certificates = blocks.filter((block) => block.label === "CERTIFICATE");
  if (certificates.length === 0) {
    const mend = blocks.length
      ? `It holds a ${blocks[0].label.toLowerCase()}: give the file that has a BEGIN CERTIFICATE line.`
      : "If it is DER, convert it: openssl x509 -inform der -in FILE -out cert.pem";
    throw new UsageError(`${file} holds no PEM certificate\n${mend}`);
  }
  return certificates.map((block, index) => {
    try {
      return issuers.get(block.body) ?? parseBlock(block, index > 0);
    } catch {
      throw new UsageError(`certificate ${index + 1} in ${file} is damaged\nCopy the file again from its source.`);
    }
  });
}

function parseBlock(block: PemBlock, isIssuer: boolean): Certificate {
  const der = new Der(bytesOf(block)).encoded;
  const certificate = Object.assign(parseX509(der), { pem: toPem("CERTIFICATE", der) });
  if (isIssuer) issuers.set(block.body, certificate);
  return certificate;
}

/** Each certificate is followed by its issuer. Any others, such as cross-signed roots, keep their order at the end. */
function orderChain(leaf: Certificate, certificates: Certificate[]): Certificate[] {
  const chain = [leaf];
  for (const subject of chain) {
    const issuer = certificates.find((other) => !chain.includes(other) && isIssuedBy(subject, other));
    if (issuer) chain.push(issuer);
  }
  return [...new Set([...chain, ...certificates])];
}

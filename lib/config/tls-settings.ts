// TLS as the workers are told of it: PEM text that the master has read and checked, and nothing left to decide.

export interface TlsIdentity {
  chain: string;
  key: string;
}

/** The name of the certificate for a client that names no server, or an unknown one. */
export const FALLBACK_NAME = "";

/** What these names are served with from now on. Null takes them away. */
export interface CertificateChange {
  /** In lower case. A name may start with `*.`, which stands for one label. */
  names: string[];
  identity: TlsIdentity | null;
}

export interface ServerTls {
  /** Names from `CIPHERS`, best first. A version of TLS that has none here is off. */
  ciphers: string[];
  /** If clients are asked for a certificate. One that is shown must come from `ca`. */
  clientAuth: { ca: string; required: boolean } | null;
}

export interface BackendTls {
  /** Null for the authorities that Node trusts. */
  ca: string | null;
  identity: TlsIdentity | null;
  /** For route services. Tenants choose their URLs, so they are never shown `identity`. */
  serviceIdentity?: TlsIdentity;
}

export interface Cipher {
  /** As OpenSSL calls it. */
  name: string;
  /** Its name and number in the IANA registry. */
  standardName: string;
  id: number;
  version: "1.2" | "1.3";
}

const tls13 = (name: string, id: number): Cipher => ({ name, standardName: name, id, version: "1.3" });
const tls12 = (name: string, standardName: string, id: number): Cipher => ({ name, standardName, id, version: "1.2" });

/** Those that both transports have, in the default order. All have forward secrecy, and are fit for HTTP/2. */
export const CIPHERS: readonly Cipher[] = [
  tls13("TLS_AES_128_GCM_SHA256", 0x1301),
  tls13("TLS_AES_256_GCM_SHA384", 0x1302),
  tls13("TLS_CHACHA20_POLY1305_SHA256", 0x1303),
  tls12("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b),
  tls12("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f),
  tls12("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c),
  tls12("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030),
  tls12("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9),
  tls12("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8),
];

export function ciphersNamed(names: readonly string[]): Cipher[] {
  return names.flatMap((name) => CIPHERS.filter((cipher) => cipher.name === name));
}

/** Base64 of 48 random bytes each, the one to issue tickets with first. */
export type TicketKeys = string[];

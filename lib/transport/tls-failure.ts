import { X509Certificate } from "node:crypto";
import { type Fault, TLS_FAILED, TLS_REFUSED, TLS_UNTRUSTED, TLS_WRONG_NAME } from "./faults.js";

/** `native/src/tls/failure.rs` gives the same ones. */
export type TlsReason =
  | ("issuer" | "signature" | "expired" | "early" | "purpose" | "name" | "certificate" | "anonymous")
  | ("alert" | "alpn" | "version" | "ciphers" | "not_tls" | "malformed" | "closed" | "other");

export interface TlsFacts {
  reason: TlsReason;
  /** The number of an alert, the name that a certificate lacks, or else the TLS library's own words. */
  detail?: string;
  /** The peer's, if it was refused. */
  certificate?: Buffer;
}

/** Two of these and the words around them fit the detail of a log line. */
const LONGEST_QUOTE = 90;
const UNTRUSTED: TlsReason[] = ["issuer", "signature", "expired", "early", "purpose", "certificate"];

/** By their numbers in RFC 8446 §6. */
const CERTIFICATE_ALERTS: Record<string, string> = {
  42: "bad_certificate",
  43: "unsupported_certificate",
  44: "certificate_revoked",
  45: "certificate_expired",
  46: "certificate_unknown",
  48: "unknown_ca",
  116: "certificate_required",
};
const OTHER_ALERTS: Record<string, string> = {
  40: "handshake_failure",
  47: "illegal_parameter",
  49: "access_denied",
  50: "decode_error",
  51: "decrypt_error",
  70: "protocol_version",
  71: "insufficient_security",
  80: "internal_error",
  112: "unrecognized_name",
  120: "no_application_protocol",
};

/** Why TLS with a client or a backend failed, in the same words on both transports. */
export class TlsFailure extends Error {
  readonly reason: TlsReason;
  readonly code: Fault;

  constructor(facts: TlsFacts) {
    super(describe(facts));
    this.reason = facts.reason;
    this.code = faultFor(facts);
  }
}

function faultFor({ reason, detail = "" }: TlsFacts): Fault {
  if (reason === "name") return TLS_WRONG_NAME;
  if (UNTRUSTED.includes(reason)) return TLS_UNTRUSTED;
  return reason === "alert" && detail in CERTIFICATE_ALERTS ? TLS_REFUSED : TLS_FAILED;
}

function describe({ reason, detail = "", certificate: der }: TlsFacts): string {
  const leaf = parse(der);
  const subject = leaf?.subject ? `the certificate of ${quote(leaf.subject)}` : "the certificate";
  const issuer = leaf?.issuer ? `its issuer ${quote(leaf.issuer)}` : "its issuer";
  switch (reason) {
    case "issuer":
      return leaf?.subject && leaf.subject === leaf.issuer
        ? `${subject} is self-signed, and not trusted`
        : `${subject} is not trusted, nor ${issuer}`;
    case "signature":
      return `${subject} has a bad signature, or is not from ${issuer}`;
    case "expired":
      return leaf && Date.parse(leaf.validTo) < Date.now()
        ? `${subject} expired on ${moment(leaf.validTo)}`
        : `${subject}, or an authority above it, has expired`;
    case "early":
      return `${subject}, or an authority above it, is not valid yet`;
    case "purpose":
      return `${subject} was issued for another purpose`;
    case "name":
      return leaf?.subjectAltName
        ? `the certificate is for ${quote(leaf.subjectAltName)}, not for ${quote(detail)}`
        : leaf
          ? `${subject} has no alternative names, and needs ${quote(detail)} among them`
          : `no certificate can be for ${quote(detail)}`;
    case "certificate":
      return `${subject} cannot be accepted: ${plain(detail)}`;
    case "anonymous":
      return "the client showed no certificate";
    case "alert":
      return detail in CERTIFICATE_ALERTS
        ? `the peer refused the router's certificate (alert ${CERTIFICATE_ALERTS[detail]})`
        : `the peer refused the handshake (alert ${OTHER_ALERTS[detail] ?? detail})`;
    case "alpn":
      return "there is no protocol in common (ALPN)";
    case "version":
      return "there is no version of TLS in common";
    case "ciphers":
      return "there is no cipher, group or kind of signature in common";
    case "not_tls":
      return "the port speaks plain HTTP, or something else that is not TLS";
    case "closed":
      return "the peer closed the connection during the handshake";
    case "malformed":
    case "other":
      return plain(detail);
  }
}

function parse(der: Buffer | undefined): X509Certificate | null {
  try {
    return der ? new X509Certificate(der) : null;
  } catch {
    return null;
  }
}

function moment(date: string): string {
  return new Date(date).toISOString().replace(".000Z", "Z");
}

function quote(text: string): string {
  return `'${plain(text.replaceAll("\n", ", "))}'`;
}

/** A peer chooses this text. It is cut short, and all that a log, a page or a terminal could misread is percent-encoded. */
function plain(text: string): string {
  const encode = (unsafe: string): string => Buffer.from(unsafe).toString("hex").toUpperCase().replace(/../g, "%$&");
  const encoded = text.slice(0, LONGEST_QUOTE + 1).replace(/[^ -~]|["'%&<>\\`]/gu, encode);
  return encoded.length > LONGEST_QUOTE ? `${encoded.slice(0, LONGEST_QUOTE - 3)}...` : encoded;
}

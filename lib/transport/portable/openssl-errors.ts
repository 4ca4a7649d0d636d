import type { TLSSocket } from "node:tls";
import { TlsFailure, type TlsReason } from "../tls-failure.js";

const OF_VERIFICATION: [code: RegExp, reason: TlsReason][] = [
  [/SELF_SIGNED|^UNABLE_TO_GET_ISSUER|^UNABLE_TO_VERIFY_LEAF/, "issuer"],
  [/^CERT_SIGNATURE_FAILURE$/, "signature"],
  [/^CERT_HAS_EXPIRED$/, "expired"],
  [/^CERT_NOT_YET_VALID$/, "early"],
  [/^INVALID_PURPOSE$/, "purpose"],
];

const OF_HANDSHAKE: [code: RegExp, reason: TlsReason][] = [
  [/PEER_DID_NOT_RETURN_A_CERTIFICATE/, "anonymous"],
  [/NO_APPLICATION_PROTOCOL/, "alpn"],
  [/UNSUPPORTED_PROTOCOL|VERSION_TOO_LOW/, "version"],
  [/NO_SHARED_|NO_SUITABLE_/, "ciphers"],
  [/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG|HTTP_REQUEST/, "not_tls"],
  [/UNEXPECTED_(?:MESSAGE|RECORD)|LENGTH|BAD_EXTENSION|BAD_PACKET|EXCESSIVE|UNKNOWN_PROTOCOL/, "malformed"],
  [/^E[A-Z]+$|UNEXPECTED_EOF|^$/, "closed"],
];

const reasonFor = (table: typeof OF_HANDSHAKE, code: string): TlsReason | undefined =>
  table.find(([pattern]) => pattern.test(code))?.[1];

/** For an error of OpenSSL's, or of the socket during a handshake. */
export function tlsFailureOf(error: Error & { code?: string; reason?: string }): TlsFailure {
  if (error instanceof TlsFailure) return error;
  const alert = /SSL alert number (\d+)/.exec(error.message)?.[1];
  if (alert) return new TlsFailure({ reason: "alert", detail: alert });
  const reason = reasonFor(OF_HANDSHAKE, error.code ?? "") ?? "other";
  return new TlsFailure({ reason, detail: error.reason ?? error.code });
}

/** For a peer whose chain OpenSSL has refused. Node no longer gives the certificate of a socket that it has destroyed. */
export function refusalOf(secured: TLSSocket): TlsFailure {
  const detail = String(secured.authorizationError);
  const certificate = secured.destroyed ? undefined : secured.getPeerCertificate().raw;
  return new TlsFailure({ reason: reasonFor(OF_VERIFICATION, detail) ?? "certificate", detail, certificate });
}

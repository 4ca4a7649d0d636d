// RSA keys that OpenSSL signs with, and that rustls's provider refuses without saying why.
import { createPrivateKey } from "node:crypto";
import { UsageError } from "../base/errors.js";
import type { LoadedCertificate } from "./certificate.js";

const MOST_BITS = 8192;
const MOST_EXPONENT_BITS = 33;
/** In PKCS #1, after the heads of the sequence and of this integer. It is 0 for two primes (RFC 8017 §A.1.2). */
const VERSION_AT = 6;

/** Throws `UsageError`. */
export function checkForNativeTransport(certificate: LoadedCertificate): void {
  const excess = excessOf(certificate);
  if (excess === null) return;
  throw new UsageError(
    `the certificate in ${certificate.file} has an RSA key with ${excess}, which the native transport cannot use\n` +
      "Have it issued for another key, or start with --transport portable.",
  );
}

function excessOf({ leaf, identity }: LoadedCertificate): string | null {
  const { asymmetricKeyType, asymmetricKeyDetails } = leaf.publicKey;
  if (asymmetricKeyType !== "rsa") return null;
  const { modulusLength = 0, publicExponent = 0n } = asymmetricKeyDetails ?? {};
  if (modulusLength > MOST_BITS) return `more than ${MOST_BITS} bits`;
  if (publicExponent.toString(2).length > MOST_EXPONENT_BITS) return `an exponent of over ${MOST_EXPONENT_BITS} bits`;
  const encoded = createPrivateKey(identity.key).export({ type: "pkcs1", format: "der" });
  return encoded[VERSION_AT] === 0 ? null : "more than two primes";
}

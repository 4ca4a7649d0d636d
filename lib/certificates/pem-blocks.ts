import { UsageError } from "../base/errors.js";
import { isPemText } from "../config/pem.js";
import { decodeText, readBytes } from "../config/text-file.js";
import { toPem } from "./der.js";
import { isPkcs12, openPkcs12 } from "./pkcs12.js";

const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^]*?)-----END \1-----/g;

export interface PemBlock {
  label: string;
  /** What stands between its BEGIN and END lines. */
  body: string;
}

/** Null if none is set, and undefined for a setting that takes only plain PEM. */
export type Passphrase = string | null | undefined;

/** `value` is PEM text, or a file of PEM or PKCS #12. `what` and `name` are for errors. Throws `UsageError`. */
export function readBlocks(value: string, what: string, name = value, passphrase?: Passphrase): PemBlock[] {
  const content = isPemText(value) ? value : readAsPem(value, what, passphrase);
  if (content.split("-----BEGIN ").length !== content.split("-----END ").length) {
    throw new UsageError(`${name} is cut short: a BEGIN line has no END line\nCopy the file again from its source.`);
  }
  return Array.from(content.matchAll(PEM_BLOCK), ([, label, body]) => ({ label, body }));
}

/** Throws if it holds anything but base64. */
export function bytesOf({ body }: PemBlock): Buffer {
  if (/[^A-Za-z0-9+/=\s]/.test(body)) throw new RangeError("it is not base64");
  return Buffer.from(body, "base64");
}

export function passphraseError(subject: string, passphrase: Passphrase): UsageError {
  if (passphrase === undefined) {
    return new UsageError(`${subject} is encrypted\nDecrypt it: openssl pkey -in FILE -out key.pem`);
  }
  const where = "tls.passphrase, or the `passphrase` of its entry in tls.certificates";
  if (passphrase === null) return new UsageError(`${subject} is encrypted, and no passphrase is set\nSet ${where}.`);
  return new UsageError(`the passphrase is wrong for ${subject}, or the file is damaged\nCheck ${where}.`);
}

function readAsPem(file: string, what: string, passphrase: Passphrase): string {
  const bytes = readBytes(file, what);
  if (passphrase === undefined || !isPkcs12(bytes)) return decodeText(bytes);
  const contents = openPkcs12(file, bytes, passphrase);
  if (!contents) throw passphraseError(file, passphrase);
  const { certificates, keys } = contents;
  return [
    ...certificates.map((der) => toPem("CERTIFICATE", der)),
    ...keys.map((der) => toPem("PRIVATE KEY", der)),
  ].join("");
}

import * as z from "zod";
import { MASK } from "./addresses.js";
import { cipherCalled } from "./ciphers.js";
import { type Kind, listOf, parsePath, password, scalar, section } from "./kinds.js";
import { isPemText } from "./pem.js";
import type { CertificateFiles } from "./values.js";
import { formatDuration, parseDuration } from "./units.js";

export const DAY = 86_400_000;
export const YEAR = 365 * DAY;

export const version = scalar<"1.2" | "1.3">({
  what: "a version of TLS that can be served",
  mend: "Give 1.2 or 1.3.",
  parse: (text) => (/^(?:tls ?v?)?(1\.[23])$/i.exec(text)?.[1] as "1.2" | "1.3" | undefined) ?? null,
  json: { enum: ["1.2", 1.2, "1.3", 1.3] },
});

export const hsts = scalar<number | "off">({
  what: "a duration or off",
  mend: "Give how long browsers should insist on HTTPS, such as 365d, up to 3650d; 0 makes them forget.",
  parse: (text) => {
    if (/^(?:off|false|no|none)$/i.test(text)) return "off";
    const duration = parseDuration(text);
    return duration !== null && duration <= 10 * YEAR ? duration : null;
  },
  show: (value) =>
    value === "off" ? value : value > 0 && value % DAY === 0 ? `${value / DAY}d` : formatDuration(value),
});

const words = listOf(scalar({ what: "a cipher", mend: "Give its OpenSSL or IANA name.", parse: (text) => text }));

export const cipherNames: Kind<string[]> = {
  ...words,
  schema: (folder) => words.schema(folder).transform((names) => names.flatMap((it) => it.split(":")).filter(Boolean)),
};

/** Names that are not supported are kept, for `chooseCiphers` to warn of. */
export const ciphers: Kind<string[]> = {
  ...cipherNames,
  schema: (folder) =>
    cipherNames
      .schema(folder)
      .refine(
        (names) => names.length === 0 || names.some(cipherCalled),
        "none of these ciphers is supported\nName one from docs/tls.md, such as ECDHE-RSA-AES128-GCM-SHA256, or leave the setting out.",
      ),
};

/** A key without its BEGIN line, in base64 once more, or an NKey seed. Taken for a path, it would be printed. */
const STRAY_SECRET = /[\n\r]|-----|^(?:M[A-I]|LS0t)[\w+/= ]{60,}$|^S[A-Z2-7]{57}$/;

function parseFile(text: string, folder: string): string | null {
  return STRAY_SECRET.test(text) || text === MASK ? null : parsePath(text, folder);
}

export const pem = scalar({
  what: "a path or PEM text",
  mend: `Give a file, or its whole text from the BEGIN line on. ${MASK} is only what config check prints for a key.`,
  // A variable is often written on one line, with its line ends spelt out.
  parse: (text, folder) => (isPemText(text) ? `${text.replace(/\\n|\r\n?/g, "\n").trim()}\n` : parseFile(text, folder)),
  show: (value) => (isPemText(value) && !holdsOnlyCertificates(value) ? MASK : value),
  secret: true,
});

function holdsOnlyCertificates(text: string): boolean {
  return text.replace(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g, "").trim() === "";
}

function certificateSchema(folder: string): z.ZodType<CertificateFiles> {
  const shape = {
    cert: pem.schema(folder),
    key: pem.schema(folder).optional(),
    passphrase: password.schema(folder).optional(),
  };
  return z.preprocess(
    (value) => (typeof value === "string" ? { cert: value } : value),
    section(shape, "a certificate", "Write it as {cert: FILE, key: FILE}.").transform(({ cert, key, passphrase }) => ({
      cert,
      key: key ?? cert,
      ...(passphrase && { passphrase }),
    })),
  );
}

/** A lone path is a file that holds both the chain and the key. */
export const certificates: Kind<CertificateFiles[]> = {
  isList: true,
  schema: (folder) =>
    z.preprocess(
      (value) => (typeof value === "string" && !isPemText(value) ? value.split(",") : [value].flat()),
      z.array(certificateSchema(folder)),
    ),
  show: (list) =>
    list.map(({ cert, key, passphrase }) => ({
      cert: pem.show(cert),
      key: pem.show(key),
      ...(passphrase && { passphrase: MASK }),
    })),
};

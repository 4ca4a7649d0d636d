import { z } from "zod";
import { cipherCalled } from "./ciphers.js";
import { type Kind, listOf, path, scalar, section } from "./kinds.js";
import type { CertificateFiles } from "./router-settings.js";
import { formatDuration, parseDuration } from "./units.js";

export const DAY = 86_400_000;
export const YEAR = 365 * DAY;

export const version = scalar<"1.2" | "1.3">({
  what: "a version of TLS that can be served",
  mend: "Give 1.2 or 1.3.",
  parse: (text) => (/^(?:tls ?v?)?(1\.[23])$/i.exec(text)?.[1] as "1.2" | "1.3" | undefined) ?? null,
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

const cipherNames = listOf(scalar({ what: "a cipher", mend: "Give its OpenSSL or IANA name.", parse: (text) => text }));

/** Names that are not supported are kept, for `chooseCiphers` to warn of. */
export const ciphers: Kind<string[]> = {
  ...cipherNames,
  schema: (folder) =>
    cipherNames
      .schema(folder)
      .transform((names) => names.flatMap((name) => name.split(":")).filter(Boolean))
      .refine(
        (names) => names.length === 0 || names.some(cipherCalled),
        "none of these ciphers is supported\nName one from docs/tls.md, such as ECDHE-RSA-AES128-GCM-SHA256, or leave the setting out.",
      ),
};

function certificateSchema(folder: string): z.ZodType<CertificateFiles> {
  const shape = { cert: path.schema(folder), key: path.schema(folder).optional() };
  return z.preprocess(
    (value) => (typeof value === "string" ? { cert: value } : value),
    section(shape, "a certificate", "Write it as {cert: FILE, key: FILE}.").transform(({ cert, key }) => ({
      cert,
      key: key ?? cert,
    })),
  );
}

/** A lone path is a file that holds both the chain and the key. */
export const certificates: Kind<CertificateFiles[]> = {
  isList: true,
  schema: (folder) =>
    z.preprocess(
      (value) => (typeof value === "string" ? value.split(",") : [value].flat()),
      z.array(certificateSchema(folder)),
    ),
  show: (list) => list,
};

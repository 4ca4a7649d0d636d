// The values in the API's calls. Their patterns go in the OpenAPI document, so each says exactly what is taken.
import * as z from "zod";
import { parseHost, parseTarget, parseUri } from "../../../config/addresses.js";
import * as forms from "../../../config/api-forms.js";
import { section } from "../../../config/kinds.js";
import { readValue } from "../../../config/layers.js";
import { formatDuration, parseDuration } from "../../../config/units.js";
import { printable } from "../../../config/wording.js";

export const LONGEST_MS = 24 * 86_400_000;
export const MAX_TARGETS = 1000;

/** Throws a `UsageError` that begins with the key. */
export function check<T>(schema: z.ZodType<T>, value: unknown, whole = "the body"): T {
  return readValue({ schema: () => schema }, value, (path) => printable(path.join(".")) || whole);
}

export function fields<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return section(shape, "this call's JSON object", "/v1/openapi.json describes it.");
}

function text<T>(
  { pattern, maxLength }: forms.TextForm,
  error: string,
  parse: (text: string) => T | null,
): z.ZodType<T, string> {
  return z
    .string({ error })
    .max(maxLength, { error, abort: true })
    .regex(new RegExp(pattern), { error })
    .transform((given, context) => {
      const value = parse(given);
      if (value === null) context.issues.push({ code: "custom", input: given, message: error });
      return value ?? z.NEVER;
    });
}

const asGiven = (given: string): string => given;

export const routeUri = text(
  forms.URI_FORM,
  "this is not a route's URI\nWrite it as a host and perhaps a path, such as app.test, *.app.test or app.test/api.",
  parseUri,
).describe("A host and perhaps a path.");

export const target = text(
  forms.TARGET_FORM,
  "this is not a target that the API can name\nWrite it as HOST:PORT or https://HOST:PORT. Only a local command can name a socket.",
  parseTarget,
).describe("`HOST:PORT`, or `https://HOST[:PORT]` for TLS.");

export const host = text(
  forms.HOST_FORM,
  "this is not a host\nGive an IP address or a name, without a port.",
  parseHost,
);
export const range = text(forms.RANGE_FORM, "this is not an address or a range\nWrite it as 10.0.0.0/8.", asGiven);
export const requestPath = text(forms.PATH_FORM, "this is not a path\nGive one such as /up, with no blank.", asGiven);
export const protocol = z.enum(["http1", "http2"]);
export const percentage = z.int().min(1).max(100);
export const message = text(
  // Not blank, and with no control character but a tab or a newline.
  forms.textForm(
    "[^\\x00-\\x20\\x7f-\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff][^\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f]*",
    1000,
  ),
  "this is not text of 1 to 1000 characters\nGive a sentence or two for visitors, with no control characters.",
  asGiven,
);

/** In milliseconds. */
function durationFrom(least: number): z.ZodType<number> {
  const error = `this is not a duration from ${formatDuration(least)} to 24d\nGive one such as 30s or 1m30s, or a whole number of seconds.`;
  const seconds = z
    .int({ error })
    .min(Math.ceil(least / 1000), { error })
    .max(LONGEST_MS / 1000, { error });
  return z.union([text(forms.durationText(least), error, parseDuration), seconds.transform((count) => count * 1000)], {
    error,
  });
}

export const duration = durationFrom(0);
export const timeLimit = durationFrom(1);
export const retryAfter = durationFrom(1000);

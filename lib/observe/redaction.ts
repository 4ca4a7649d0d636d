// `log.redact_query`: keeps queries out of the access log, `tail` and the history of failures.
import { createHash } from "node:crypto";
import type { AccessLogSettings } from "../config/settings.js";

export type Redaction = AccessLogSettings["redactQuery"];

const HASHED = /^[^?]*\?hash=[\da-f]{40}$/;

/** For text that may have been redacted before, and must not be hashed twice. */
export function stillNeeded(redaction: Redaction, text: string): Redaction {
  return redaction === "hash" && HASHED.test(text) ? "none" : redaction;
}

function redactFrom(mark: number, text: string, redaction: Redaction): string {
  if (mark === -1 || mark === text.length - 1) return text;
  const path = text.slice(0, mark);
  if (redaction === "all") return path;
  const query = text.slice(mark + 1);
  return `${path}?hash=${createHash("sha1").update(query, "latin1").digest("hex")}`;
}

export function redactTarget(target: string, redaction: Redaction): string {
  return redaction === "none" ? target : redactFrom(target.indexOf("?"), target, redaction);
}

/** Any field may hold a URL. A `?` with no `/` before it, as in `Sec-CH-UA-Mobile: ?0`, starts no query. */
export function redactField(name: string, value: string, redaction: Redaction): string {
  if (redaction === "none") return value;
  const start = name === "referer" ? 0 : value.indexOf("/");
  return start === -1 ? value : redactFrom(value.indexOf("?", start), value, redaction);
}

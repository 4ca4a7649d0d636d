// Which responses are compressed, and what that does to their fields.
import Negotiator from "negotiator";
import type { GzipSettings } from "../../config/settings.js";
import { findValue, withoutNames, type FieldLines } from "../../protocols/http/fields.js";
import { splitList } from "../../protocols/http/grammar.js";
import { BodyLength, type RequestHead } from "../../protocols/http/message.js";
import type { OutgoingHead } from "../../proxy/sides.js";

/** Each says that the body is coded already, is part of another, or is vouched for byte by byte. */
const FIXED_BY = ["content-encoding", "content-range", "content-md5", "content-digest", "repr-digest", "digest"];
const NEVER = /^(?:text\/event-stream|application\/grpc|multipart\/)/;

export interface GzipPlan {
  head: OutgoingHead;
  lines: FieldLines;
  compresses: boolean;
}

/** The head as the client is to get it. `mayCompress` is false if the router cannot, at this moment. */
export function planGzip(
  request: RequestHead,
  head: OutgoingHead,
  lines: FieldLines,
  settings: GzipSettings,
  mayCompress: boolean,
): GzipPlan {
  if (head.status === 304) return { head, lines: notModifiedLines(request, lines), compresses: false };
  if (!isCompressible(head, lines, settings)) return { head, lines, compresses: false };
  if (!mayCompress || !head.hasBody || !takesGzip(request)) return { head, lines: withVary(lines), compresses: false };
  return {
    head: { ...head, bodyLength: BodyLength.Unknown },
    lines: compressedLines(withVary(lines)),
    compresses: true,
  };
}

/** Whether some client would be sent this response compressed. */
function isCompressible(response: OutgoingHead, lines: FieldLines, { minLength, types }: GzipSettings): boolean {
  const { status, bodyLength } = response;
  if (status === 206 || (bodyLength !== BodyLength.Unknown && bodyLength < Math.max(minLength, 1))) return false;
  const type = (findValue(lines, "content-type") ?? "").split(";", 1)[0].trim().toLowerCase();
  if (NEVER.test(type) || !types.some((pattern) => isOfType(type, pattern))) return false;
  if (FIXED_BY.some((name) => findValue(lines, name) !== null)) return false;
  return !/\bno-transform\b/i.test(findValue(lines, "cache-control") ?? "");
}

function isOfType(type: string, pattern: string): boolean {
  if (pattern.startsWith("+")) return type.endsWith(pattern);
  return pattern.endsWith("/*") ? type.startsWith(pattern.slice(0, -1)) : type === pattern;
}

function takesGzip({ fields, protocol }: RequestHead): boolean {
  if (protocol === "HTTP/1.0" || fields.named("range") !== null) return false;
  // RFC 9110 §8.4.1.3 makes the two names one.
  const offers = (fields.named("accept-encoding") ?? "").replace(/x-gzip/gi, "gzip");
  return new Negotiator({ headers: { "accept-encoding": offers } }).encoding(["gzip"]) !== undefined;
}

function withVary(lines: FieldLines): FieldLines {
  const varies = splitList(findValue(lines, "vary")?.toLowerCase() ?? "");
  return varies.includes("accept-encoding") || varies.includes("*") ? lines : `${lines}Vary: Accept-Encoding\r\n`;
}

/** A 304 must describe the copy that the client has, which may be one that the router compressed. */
function notModifiedLines({ fields }: RequestHead, lines: FieldLines): FieldLines {
  const tag = findValue(lines, "etag");
  if (!tag?.startsWith('"') || !fields.named("if-none-match")?.includes(`W/${tag}`)) return lines;
  return withVary(`${withoutNames(lines, ["etag"])}ETag: W/${tag}\r\n`);
}

/** The bytes are no longer those that a strong tag or a range would refer to (RFC 9110 §8.8.1). */
function compressedLines(lines: FieldLines): FieldLines {
  const tag = findValue(lines, "etag");
  const weakTag = tag === null ? "" : `ETag: ${tag.startsWith("W/") ? tag : `W/${tag}`}\r\n`;
  return `${withoutNames(lines, ["etag", "accept-ranges"])}${weakTag}Content-Encoding: gzip\r\n`;
}

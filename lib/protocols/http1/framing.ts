// What a head's fields say about where its message and its connection end (RFC 9112 §6 and §9).
import type { Fields } from "../http/fields.js";
import { Byte, isDigit, splitList } from "../http/grammar.js";
import { Field } from "../http/known-fields.js";
import { BodyLength, type ParseFailure } from "../http/message.js";

/** Fifteen digits stay below 2^53. */
const LENGTH = /^0*\d{1,15}$/;

/** `Unknown` stands for chunked. Anything that two parsers might read differently is a failure. */
export function declaredLength(fields: Fields, isHttp10: boolean): number | ParseFailure {
  if (!fields.has(Field.Framing)) return BodyLength.None;
  const length = fields.get(Field.ContentLength);
  const codings = fields.get(Field.TransferEncoding);
  if (codings === null) return parseLength(length as string);
  return length !== null ? "bad_framing" : parseCodings(codings, isHttp10);
}

/** For a response with both fields. `chunked` wins (RFC 9112 §6.3), unless the lengths contradict each other too. */
export function lengthDespiteConflict(fields: Fields, isHttp10: boolean): number | ParseFailure {
  if (new Set(splitList(fields.get(Field.ContentLength) ?? "")).size > 1) return "bad_framing";
  return parseCodings(fields.get(Field.TransferEncoding) ?? "", isHttp10);
}

function parseCodings(codings: string, isHttp10: boolean): number | ParseFailure {
  if (isHttp10) return "bad_framing";
  if (codings === "chunked" || codings.toLowerCase() === "chunked") return BodyLength.Unknown;
  const members = splitList(codings.toLowerCase());
  const endsInChunked = members.indexOf("chunked") === members.length - 1 && !members.includes("");
  return endsInChunked ? "unsupported_coding" : "bad_framing";
}

/** -1 unless it is one to nine digits. A pattern and `Number` would cost several times as much. */
function shortNumber(text: string): number {
  if (text.length === 0 || text.length > 9) return -1;
  let number = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (!isDigit(code)) return -1;
    number = number * 10 + code - Byte.Zero;
  }
  return number;
}

function parseLength(value: string): number | ParseFailure {
  const usual = shortNumber(value);
  if (usual !== -1) return usual;
  const [first, ...others] = splitList(value);
  return LENGTH.test(first) && others.every((other) => other === first) ? Number(first) : "bad_framing";
}

export interface ConnectionOptions {
  close: boolean;
  keepAlive: boolean;
  upgrade: boolean;
  others: readonly string[];
}

function parseOptions(value: string): ConnectionOptions {
  const members = splitList(value.toLowerCase());
  return {
    close: members.includes("close"),
    keepAlive: members.includes("keep-alive"),
    upgrade: members.includes("upgrade"),
    others: members.filter((member) => !["", "close", "keep-alive", "upgrade"].includes(member)),
  };
}

const NO_OPTIONS = parseOptions("");
const KEEP_ALIVE = parseOptions("keep-alive");
const CLOSE = parseOptions("close");
const UPGRADE = parseOptions("upgrade");

export function connectionOptions(fields: Fields): ConnectionOptions {
  const value = fields.get(Field.Connection);
  if (value === null) return NO_OPTIONS;
  if (value === "keep-alive" || value === "Keep-Alive") return KEEP_ALIVE;
  if (value === "Upgrade" || value === "upgrade") return UPGRADE;
  return value === "close" ? CLOSE : parseOptions(value);
}

export function keepsAlive(options: ConnectionOptions, isHttp10: boolean): boolean {
  return !options.close && (!isHttp10 || options.keepAlive);
}

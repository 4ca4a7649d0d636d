// Heads that came by a multiplexed protocol are written out as HTTP/1.1 and read by its parser. One set of rules and
// limits then holds for every protocol, and nothing gets through that HTTP/1.1 could not carry.
import { STATUS_CODES } from "node:http";
import type { FieldLines } from "../http/fields.js";
import { BodyLength, type ParseFailure, type RequestHead, type ResponseHead } from "../http/message.js";
import { Step, type Parser } from "./parser.js";
import { RequestParser } from "./request-parser.js";
import { ResponseParser } from "./response-parser.js";

/** Names and values in turn, one character a byte. Names are in lower case, and pseudo-fields start with a colon. */
export type RawFields = readonly string[];

const NAME = /^[!#$%&'*+.^_`|~0-9a-z-]+$/;
const UNSAFE_VALUE = /[^\t\x20-\x7e\x80-\xff]/;
/** RFC 9113 §8.2.2. */
const CONNECTION_SPECIFIC = new Set(["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"]);

/** The lines of all but the pseudo-fields and `host`, with the pieces of `cookie` joined. Null if one is unsafe. */
function linesOf(raw: RawFields): FieldLines | null {
  let lines = "";
  let cookie: string | null = null;
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at];
    const value = raw[at + 1];
    if (UNSAFE_VALUE.test(value)) return null;
    if (name.startsWith(":") || name === "host") continue;
    if (!NAME.test(name) || CONNECTION_SPECIFIC.has(name)) return null;
    if (name === "cookie") cookie = cookie === null ? value : `${cookie}; ${value}`;
    else lines += `${name}: ${value}\r\n`;
  }
  return cookie === null ? lines : `${lines}cookie: ${cookie}\r\n`;
}

/** The name of the first field that HTTP/1.1 cannot carry, if that can be shown. */
export function unsafeFieldName(raw: RawFields): string {
  const name = raw.find((_name, at) => at % 2 === 0 && linesOf(raw.slice(at, at + 2)) === null) ?? "";
  return NAME.test(name) ? name : "";
}

export function findField(raw: RawFields, name: string): string | undefined {
  for (let at = 0; at < raw.length; at += 2) if (raw[at] === name) return raw[at + 1];
  return undefined;
}

/** Null if the fields name more than one. */
function authorityOf(raw: RawFields): string | null {
  let authority: string | undefined;
  for (let at = 0; at < raw.length; at += 2) {
    if (raw[at] !== ":authority" && raw[at] !== "host") continue;
    if (authority !== undefined && authority.toLowerCase() !== raw[at + 1].toLowerCase()) return null;
    authority ??= raw[at + 1];
  }
  return authority ?? "";
}

let scratch = Buffer.alloc(0);

function parseText(parser: Parser, text: string): Step {
  if (scratch.length < text.length) scratch = Buffer.allocUnsafeSlow(text.length * 2);
  return parser.next(scratch, 0, scratch.latin1Write(text, 0, text.length));
}

export interface HeadLimits {
  requestHead: number;
  requestFields: number;
}

/** `hasEnded`: the stream ended with its head. */
export function translateRequest(
  raw: RawFields,
  protocol: string,
  hasEnded: boolean,
  limits: HeadLimits,
): RequestHead | ParseFailure {
  const method = findField(raw, ":method") ?? "";
  const target = findField(raw, ":path") ?? "";
  const authority = authorityOf(raw);
  const lines = linesOf(raw);
  if (method === "CONNECT") return "unsupported_method";
  if (lines === null) return "bad_field";
  if (authority === null) return "bad_host";
  if (!target.startsWith("/") && target !== "*") return "bad_target";

  const parser = new RequestParser(limits.requestHead, limits.requestFields);
  if (parseText(parser, `${method} ${target} HTTP/1.1\r\nhost: ${authority}\r\n${lines}\r\n`) !== Step.Head) {
    return parser.failure;
  }
  const head = parser.takeHead();
  if (head.method !== method) return "bad_start_line";
  if (hasEnded && head.bodyLength > 0) return "bad_framing";
  if (!hasEnded && head.bodyLength === BodyLength.None) head.bodyLength = BodyLength.Unknown;
  head.protocol = protocol;
  head.isConversation = !hasEnded && (findField(raw, "content-type")?.startsWith("application/grpc") ?? false);
  return head;
}

export function translateResponse(
  raw: RawFields,
  answersHead: boolean,
  hasEnded: boolean,
  maxHead: number,
): ResponseHead | ParseFailure {
  const lines = linesOf(raw);
  if (lines === null) return "bad_field";
  const parser = new ResponseParser(maxHead);
  parser.answersHead = answersHead;
  if (parseText(parser, `HTTP/1.1 ${findField(raw, ":status")} \r\n${lines}\r\n`) !== Step.Head) return parser.failure;
  const head = parser.takeHead();
  if (hasEnded && head.hasBody) {
    if (head.bodyLength > 0) return "bad_framing";
    head.bodyLength = 0;
    head.hasBody = false;
  }
  head.mayHaveTrailers = head.hasBody;
  head.reason = STATUS_CODES[head.status] ?? "";
  return head;
}

/** Null if they are unsafe, or larger than a head may be. */
export function translateTrailers(raw: RawFields, maxHead: number): FieldLines | null {
  const lines = linesOf(raw);
  const parser = new ResponseParser(maxHead);
  parser.expectTrailers();
  return lines !== null && parseText(parser, `${lines}\r\n`) === Step.End ? parser.trailers : null;
}

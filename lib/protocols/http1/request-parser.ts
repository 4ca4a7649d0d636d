import { NO_FIELDS, type Fields } from "../http/fields.js";
import { connectionOptions, declaredLength, keepsAlive } from "./framing.js";
import {
  AUTHORITY,
  Byte,
  TOKEN,
  VERSION_LENGTH,
  isLineEnd,
  readVersion,
  skipTarget,
  skipToken,
  splitList,
} from "../http/grammar.js";
import { Field } from "../http/known-fields.js";
import { BodyLength, hasContent, type ParseFailure, type RequestHead } from "../http/message.js";
import { Parser } from "./parser.js";

const ABSOLUTE_FORM = /^https?:\/\/([^/?]+)(.*)$/is;
/** A tunnel to more HTTP would carry requests that no route or rule has seen. */
const NOT_TUNNELLED = /^(?:h2c?|http|tls)(?:\/|$)/i;

/** Stands in for the head of a request that could not be read. */
export const UNREAD_REQUEST: RequestHead = {
  method: "",
  target: "",
  host: "",
  protocol: "",
  fields: NO_FIELDS,
  hopByHop: [],
  bodyLength: BodyLength.Unknown,
  keepAlive: false,
  expectsContinue: false,
  claimsGrpc: false,
  upgrade: null,
};

/** For one that was seen to be a HEAD. It is logged like any other, but its refusal must have no body. */
export const UNREAD_HEAD_REQUEST: RequestHead = { ...UNREAD_REQUEST };

export function isHeadRequest(request: RequestHead): boolean {
  return request.method === "HEAD" || request === UNREAD_HEAD_REQUEST;
}

const HEAD_AS_NUMBER = Buffer.from("HEAD").readInt32BE();

export class RequestParser extends Parser {
  /** Stands in for the head that is being read, should it be refused. */
  unread = UNREAD_REQUEST;
  private head = UNREAD_REQUEST;
  private methodEnd = 0;
  private targetEnd = 0;
  private version = 0;

  /** After `Step.Head`, once. An idle connection then keeps nothing of its last request. */
  takeHead(): RequestHead {
    const { head } = this;
    this.head = this.unread = UNREAD_REQUEST;
    return head;
  }

  protected isPadding(byte: number): boolean {
    return byte === Byte.CR || byte === Byte.LF;
  }

  protected mayStartWith(byte: number): boolean {
    return TOKEN[byte] !== 0;
  }

  protected scanStartLine(bytes: Buffer, start: number, end: number): number {
    const methodEnd = skipToken(bytes, start, end);
    const isHead = methodEnd === start + 4 && methodEnd < end && bytes.readInt32BE(start) === HEAD_AS_NUMBER;
    if (isHead && bytes[methodEnd] === Byte.Space) this.unread = UNREAD_HEAD_REQUEST;
    const targetEnd = skipTarget(bytes, methodEnd + 1, end);
    const lineEnd = targetEnd + 1 + VERSION_LENGTH;
    if (!isLineEnd(bytes, lineEnd, end) || targetEnd === methodEnd + 1) return -1;
    if (bytes[methodEnd] !== Byte.Space || bytes[targetEnd] !== Byte.Space) return -1;
    this.methodEnd = methodEnd - start;
    this.targetEnd = targetEnd - start;
    this.version = readVersion(bytes, targetEnd + 1);
    return this.version === -1 ? -1 : lineEnd + 2;
  }

  protected readHead(text: string, fields: Fields): ParseFailure | null {
    if (this.version < 10 || this.version > 19) return "unsupported_version";
    const isHttp10 = this.version === 10;
    const bodyLength = declaredLength(fields, isHttp10);
    if (typeof bodyLength === "string") return bodyLength;
    const options = connectionOptions(fields);
    const head: RequestHead = {
      method: this.methodEnd === 3 && text.startsWith("GET") ? "GET" : text.slice(0, this.methodEnd),
      target: text.slice(this.methodEnd + 1, this.targetEnd),
      host: fields.get(Field.Host) ?? "",
      protocol: isHttp10 ? "HTTP/1.0" : "HTTP/1.1",
      fields,
      hopByHop: options.others,
      bodyLength,
      keepAlive: keepsAlive(options, isHttp10),
      expectsContinue: !isHttp10 && fields.get(Field.Expect)?.toLowerCase() === "100-continue",
      claimsGrpc: false,
      upgrade: null,
    };
    if (head.method === "CONNECT") return "unsupported_method";
    if (!AUTHORITY.test(head.host)) return "bad_host";
    if (head.target.charCodeAt(0) !== Byte.Slash && !resolveTarget(head)) return "bad_target";
    if (options.upgrade && !isHttp10) head.upgrade = tunnelledProtocols(head);

    this.head = head;
    if (bodyLength === BodyLength.Unknown) this.expectChunks();
    else this.expectBytes(bodyLength);
    return null;
  }
}

/** Turns an absolute target into a host and a path (RFC 9112 §3.2.2). Returns whether the target is valid. */
function resolveTarget(head: RequestHead): boolean {
  if (head.target === "*") return head.method === "OPTIONS";
  const parts = ABSOLUTE_FORM.exec(head.target);
  if (parts === null || !AUTHORITY.test(parts[1])) return false;
  const [, authority, rest] = parts;
  // HTTP/1.1 must send Host all the same.
  if (head.fields.has(Field.Host) || head.protocol === "HTTP/1.0") head.host = authority;
  head.target = rest === "" && head.method === "OPTIONS" ? "*" : rest.startsWith("/") ? rest : `/${rest}`;
  return true;
}

function tunnelledProtocols(head: RequestHead): string | null {
  const offered = head.fields.get(Field.Upgrade) ?? "";
  const mayBeWebSocket = !hasContent(head);
  if (offered === "websocket" && mayBeWebSocket) return offered;
  const protocols = splitList(offered).filter(
    (name) => name !== "" && !NOT_TUNNELLED.test(name) && (mayBeWebSocket || name.toLowerCase() !== "websocket"),
  );
  return protocols.length === 0 ? null : protocols.join(", ");
}

// The heads of messages as the exchange sees them, whichever protocol brought them.
import type { Fields } from "./fields.js";
import { splitList } from "./grammar.js";
import { Field } from "./known-fields.js";

/** A body's length is a number of bytes, or one of these. */
export const enum BodyLength {
  None = -1,
  Unknown = -2,
}

export interface RequestHead {
  method: string;
  /** The path and query as they were sent, or `*`. */
  target: string;
  /** The authority as it was sent, or empty. */
  host: string;
  protocol: string;
  fields: Fields;
  /** Further fields, named by `Connection`, that stop at this hop. */
  hopByHop: readonly string[];
  bodyLength: number;
  keepAlive: boolean;
  expectsContinue: boolean;
  /** The client says that it is a gRPC call, whose body may begin late or fall silent. */
  claimsGrpc: boolean;
  /** The protocols that the client offers to switch to, of those that can be tunnelled. */
  upgrade: string | null;
}

export interface ResponseHead {
  status: number;
  reason: string;
  fields: Fields;
  hopByHop: readonly string[];
  /** For an answer to HEAD, or a 304, the length that the body would have. */
  bodyLength: number;
  hasBody: boolean;
  mayHaveTrailers: boolean;
  keepAlive: boolean;
}

export type ParseFailure =
  | "bad_start_line"
  | "bad_target"
  | "bad_host"
  | "bad_field"
  | "bad_framing"
  | "bad_chunk"
  | "target_too_long"
  | "head_too_large"
  | "too_many_fields"
  | "unsupported_version"
  | "unsupported_coding"
  | "unsupported_method";

export function hasContent(request: RequestHead): boolean {
  return request.bodyLength > 0 || request.bodyLength === BodyLength.Unknown;
}

/** RFC 9110 §8.6: where a method expects content, a client says that there is none. Some servers answer 411 otherwise. */
export function lengthToSend({ bodyLength, method }: RequestHead): number {
  if (bodyLength !== BodyLength.None || method === "GET") return bodyLength;
  return method === "POST" || method === "PUT" || method === "PATCH" ? 0 : bodyLength;
}

const CONNECTION_LOGIN = /(?:^|,)[ \t]*(?:ntlm|negotiate|nego2|kerberos)(?:$|[ \t,])/i;

/** Whether the app may take every later request on the same connection for this user's (RFC 4559 §6). */
export function logsInConnection({ fields }: RequestHead): boolean {
  return fields.has(Field.Authorization) && CONNECTION_LOGIN.test(fields.get(Field.Authorization) ?? "");
}

/** Such a request cannot go to an app as one stream among others, so it goes by HTTP/1.1. */
export function needsOwnConnection(request: RequestHead): boolean {
  return request.upgrade !== null || logsInConnection(request);
}

export function isConnectionChallenge({ status, fields }: ResponseHead): boolean {
  return status === 401 && CONNECTION_LOGIN.test(fields.named("www-authenticate") ?? "");
}

export function takesTrailers({ fields }: RequestHead): boolean {
  return fields.has(Field.TE) && splitList(fields.get(Field.TE)?.toLowerCase() ?? "").includes("trailers");
}

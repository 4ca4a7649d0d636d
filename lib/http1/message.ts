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
  /** The body is a stream of calls, in which a long silence is no fault. */
  isConversation: boolean;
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

export function takesTrailers({ fields }: RequestHead): boolean {
  return fields.has(Field.TE) && splitList(fields.get(Field.TE)?.toLowerCase() ?? "").includes("trailers");
}

// What the log and the counters may know of a request. Times are those of `clock.now`.
import type { FieldLines } from "../protocols/http/fields.js";
import type { RequestHead } from "../protocols/http/message.js";
import type { Endpoint } from "../routing/backend.js";
import type { Route } from "../routing/route.js";

export type EndedBy = "client" | "backend" | "router";
export type Phase = "request" | "connect" | "wait" | "response" | "tunnel";

export interface AttemptsRecord {
  readonly count: number;
  /** Of the last attempt, as are the times after `firstAt`. Those are -1 until they come. */
  readonly endpoint: Endpoint;
  readonly firstAt: number;
  readonly startedAt: number;
  /** When there was a connection to send on, TLS handshake and all. */
  readonly connectedAt: number;
  /** When the response's head came. */
  readonly answeredAt: number;
  /** The router's end of the backend connection, as `ip:port`. Empty unless the log has that field. */
  readonly localAddress: string;
}

export interface RequestRecord {
  readonly client: { address: string; port: number };
  /** As the client sent it. */
  readonly request: RequestHead;
  readonly requestId: string;
  readonly startedAt: number;
  /** When the client closed its sending side, or -1. That it has left may show only later. */
  readonly clientClosedAt: number;
  readonly route: Route | null;
  readonly attempts: AttemptsRecord | null;
  /** The fields that a backend was sent, but for `Host` and framing. Empty if none was. */
  readonly sentLines: FieldLines;
  readonly status: number;
  /** The `X-Cf-RouterError` of the router's own answer, or empty. */
  readonly routerError: string;
  /** Of the bodies. */
  readonly bytesIn: number;
  readonly bytesOut: number;
  /** About the size of the response's head, as HTTP/1.1 would write it. */
  readonly headBytesOut: number;
}

export interface Ending {
  endedBy: EndedBy;
  phase: Phase;
  cause: string;
  detail: string;
}

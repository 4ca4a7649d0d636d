// Reports of requests that waited long for a response head. The master uses them to tell hung apps from long polls.
import { clock } from "../base/clock.js";
import type { AttemptsRecord, Ending, RequestRecord } from "./request-record.js";

/** A client that leaves sooner has changed its mind, which says nothing of the app. */
export const LONG_WAIT_MS = 500;
/** Of each kind, in one report. */
export const MAX_WAITS = 200;
const LONGEST_PATH = 128;

/** As in Socket.IO, SockJS, CometD, Kubernetes, Consul, CouchDB and Matrix. */
const WAITING_TARGET = /poll|watch|wait|subscribe|listen|stream|events|comet|xhr|timeout=/i;

export interface LongWait {
  /** The route and the path, less what looks like an id. */
  resource: string;
  ms: number;
}

/** A request whose client left before the response's head came. */
export interface AbandonedWait extends LongWait {
  address: string;
  /** When it left, in milliseconds since 1970. */
  time: number;
  /** It asked for `/` or for HTML, and so was no long poll. */
  isPage: boolean;
}

export function longWaitOf({ route, request }: RequestRecord, ms: number): LongWait {
  const [path] = request.target.slice(0, LONGEST_PATH).split("?", 1);
  const segments = path.split("/").map((segment) => (/\d/.test(segment) ? "*" : segment));
  return { resource: `${route?.key} ${segments.join("/")}`, ms };
}

/** Null unless the client gave up on the app, over a request that does not say that it means to wait. */
export function abandonedWaitOf(
  record: RequestRecord,
  { startedAt, endpoint }: AttemptsRecord,
  { endedBy, phase }: Ending,
): AbandonedWait | null {
  const leftAt = record.clientClosedAt < 0 ? clock.now : record.clientClosedAt;
  const ms = leftAt - startedAt;
  if (endedBy !== "client" || (phase !== "wait" && phase !== "connect") || ms < LONG_WAIT_MS) return null;
  const { target, fields } = record.request;
  const [accept, prefer] = ["accept", "prefer"].map((name) => fields.named(name) ?? "");
  const isPage = target === "/" || /^text\/html/i.test(accept);
  if (/event-stream/i.test(accept) || /\bwait\b/i.test(prefer) || (!isPage && WAITING_TARGET.test(target))) return null;
  return {
    ...longWaitOf(record, ms),
    address: endpoint.backend.address,
    time: Math.round(clock.wallAt(leftAt)),
    isPage,
  };
}

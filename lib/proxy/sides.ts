// What the exchange needs from the two protocols that it stands between, and from the worker around it.
import type { ProxySettings } from "../config/settings.js";
import type { FieldLines } from "../protocols/http/fields.js";
import type { RequestHead, ResponseHead } from "../protocols/http/message.js";
import type { Limiter } from "./limits/limiter.js";
import type { AccessLog } from "../observe/access-log.js";
import type { RequestFeed } from "../observe/request-feed.js";
import type { Counters } from "../observe/counters.js";
import type { Backend, Endpoint } from "../routing/backend.js";
import type { EndpointSpec } from "../routing/changes.js";
import type { Guards } from "../routing/guards.js";
import type { RouteTable } from "../routing/route-table.js";
import type { Route } from "../routing/route.js";
import type { Deadlines } from "../base/deadlines.js";
import type { Link, RelayProgress, Transport, TunnelSide } from "../transport/transport.js";
import type { TunnelLabel, TunnelSummary } from "../transport/tunnels.js";
import type { Exchange } from "./exchange.js";
import type { RequestQueue } from "./request-queue.js";

/** A side takes one body and gives the other. It never calls the exchange from inside one of these methods. */
export interface Side {
  sendBody(bytes: Buffer, start: number, end: number): void;
  sendEnd(trailers: FieldLines): void;
  /** The link that the next `count` bytes of the body can be relayed into, if this protocol allows that. */
  beginRelay(count: number): Link | null;
  endRelay(moved: number): void;

  pause(): void;
  resume(): void;
  /** Of a relay from this side. */
  relayProgress(): RelayProgress | null;
}

/** The client's side of one exchange. */
export interface Downstream extends Side {
  sendInterim(status: number, reason: string, lines: FieldLines): void;
  /** `abandonsRequest`: the rest of the request is not wanted. */
  sendHead(head: OutgoingHead, lines: FieldLines, abandonsRequest: boolean): void;
  /** Accepts the client's offer, and joins it to the backend. If it cannot, it gives the group back to the counters. */
  switchProtocols(protocol: string, lines: FieldLines, backend: TunnelSide, label: TunnelLabel): void;
  /** For a front that made the handshake on its client's behalf: whether the fields of a 101 complete it. */
  canSwitch?(lines: FieldLines): boolean;
  /** The response is whole, and the exchange is over. The front may start the next one before it returns. */
  finish(): void;
  /** The exchange is over, and the client must see that the response is not whole. */
  abort(): void;
}

export type OutgoingHead = Pick<ResponseHead, "status" | "reason" | "bodyLength" | "hasBody" | "mayHaveTrailers">;

/** The backend's side of one attempt. */
export interface Upstream extends Side {
  readonly isReady: true;
  readonly wasPooled: boolean;
  /** The backend can yet say that it has not looked at the request, so the body is worth keeping. */
  readonly mayRefuse: boolean;
  /** The backend has answered in full, and is still reading the request. */
  readonly wantsRest: boolean;
  sendHead(request: RequestHead, lines: FieldLines): void;
  /** The router's end of the connection, as `ip:port`, or empty. */
  localAddress(): string;
  /** Ends the attempt, however far it got. The exchange hears no more of it. */
  release(): void;
}

/** An upstream on its way. Later, it calls `onUpstreamReady` or `onUpstreamFailure`, unless it is released first. */
export interface PendingUpstream {
  readonly isReady: false;
  release(): void;
}

export interface Upstreams {
  open(endpoint: Endpoint, exchange: Exchange, mayBePooled: boolean): Upstream | PendingUpstream;
}

/** A request that awaits its response. */
export interface Wait {
  readonly endpoint: Endpoint;
  readonly startedAt: number;
}

/** What the other workers need to know of this one's load. */
export interface SharedLoads {
  /** Those that are picked by load. */
  readonly backends: Set<Backend>;
  /** For a wait that counts towards a limit. */
  begin(wait: Wait): void;
  end(wait: Wait): void;
}

export interface Proxy {
  readonly settings: ProxySettings;
  readonly transport: Transport;
  readonly table: RouteTable;
  readonly guards: Guards | null;
  readonly upstreams: Upstreams;
  readonly requestQueue: RequestQueue;
  readonly deadlines: Deadlines;
  readonly accessLog: AccessLog | null;
  /** What `/health` would say. */
  readonly isHealthy: boolean;
  readonly counters: Counters;
  readonly feed: RequestFeed;
  readonly loads: SharedLoads;
  readonly webSockets: SharedWebSockets;
  readonly limiter: Limiter;
  onTunnelClosed(summary: TunnelSummary): void;
  /** Asks the master to take an endpoint off a route. */
  evict(route: string, endpoint: EndpointSpec, cause: string): void;
  /** These two log at a bounded rate. */
  warn(message: string, fields: Record<string, string | number>): void;
  inform(message: string, fields: Record<string, string | number>): void;
  reportException(error: unknown): void;
}

/** Counted over all workers, with the handshakes that are under way. */
export interface SharedWebSockets {
  of(route: Route, endpoint: Endpoint): number;
  countHandshake(route: Route, endpoint: Endpoint, step: 1 | -1): void;
}

// The two sides of an exchange: the downstream speaks the client's protocol, and the upstream the backend's.
import type { FieldLines } from "../protocols/http/fields.js";
import type { RequestHead, ResponseHead } from "../protocols/http/message.js";
import type { Endpoint } from "../routing/backend.js";
import type { Route } from "../routing/route.js";
import type { Link, RelayProgress, TunnelSide } from "../transport/transport.js";
import type { TunnelLabel } from "../transport/tunnels.js";
import type { Failure } from "./failures.js";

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
  /** Null until the client logs in a backend connection, which only HTTP/1 can keep. */
  readonly privateConnections: ConnectionOwner | null;
  /** How much of the response is worth reading at once. What cannot be sent on has to wait in memory. */
  readonly readSize: number;
  sendInterim(status: number, reason: string, lines: FieldLines): void;
  /** `abandonsRequest`: the rest of the request is not wanted. */
  sendHead(head: OutgoingHead, lines: FieldLines, abandonsRequest: boolean): void;
  /** Accepts the client's offer, and joins it to the backend. */
  switchProtocols(protocol: string, lines: FieldLines, backend: TunnelSide, label: TunnelLabel): void;
  /** For a downstream that made the handshake on its client's behalf: whether the fields of a 101 complete it. */
  canSwitch?(lines: FieldLines): boolean;
  /** The response is whole, and the exchange is over. The downstream may start the next one before it returns. */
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
  /** The app is known to serve gRPC and has such a call, in which a long silence of the client's is no fault. */
  readonly isGrpcCall: boolean;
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

/** One body on its way through an exchange. The side that it comes from calls these. */
export interface BodySink {
  onData(bytes: Buffer, start: number, end: number): void;
  onEnd(trailers: FieldLines): void;
  /** The link that the next `count` bytes may be relayed into, in place of `onData`. */
  beginRelay(count: number): Link | null;
  onRelayed(moved: number): void;
}

/** The side that a body goes to calls these, to set its pace. */
export interface BodySource {
  onBlocked(): void;
  onDrained(): void;
}

/** An exchange, as an upstream sees it. */
export interface UpstreamListener {
  readonly request: RequestHead;
  readonly downstream: Pick<Downstream, "privateConnections" | "readSize">;
  readonly attempts: { readonly endpoint: Endpoint; readonly plan: { readonly route: Route } } | null;
  readonly requestBody: BodySource;
  readonly responseBody: BodySink;
  onUpstreamReady(upstream: Upstream): void;
  restartTimeout(): void;
  onInterim(response: ResponseHead): void;
  onResponseHead(response: ResponseHead): void;
  /** `takeLink` gives the backend's connection away. */
  onSwitchingProtocols(response: ResponseHead, takeLink: () => TunnelSide): void;
  onUpstreamFailure(failure: Failure, detail?: string): void;
  onException(error: unknown): void;
}

export interface Upstreams {
  open(endpoint: Endpoint, exchange: UpstreamListener, mayBePooled: boolean): Upstream | PendingUpstream;
}

/** A backend connection between two requests. */
export interface IdleConnection {
  serve(exchange: UpstreamListener, wasPooled: boolean): Upstream;
  isStillTrusted(endpoint: Endpoint): boolean;
  close(): void;
}

/** A client connection that keeps backend connections to itself. See `PrivateConnections`. */
export interface ConnectionOwner {
  endpointOn(route: Route): Endpoint | null;
  take(route: string, endpoint: Endpoint): IdleConnection | null;
  keep(route: string, endpoint: Endpoint, connection: IdleConnection): void;
  drop(connection: IdleConnection): void;
  onLost(): void;
}

/** Changes a response's body on its way, as gzip does. */
export interface BodyEncoder {
  readonly isFull: boolean;
  /** Returns whether it will take more. */
  write(bytes: Buffer, start: number, end: number): boolean;
  end(whenDone: () => void): void;
  close(): void;
}

export interface EncoderOutput {
  onEncoded(bytes: Buffer): void;
  /** After `write` returned false. */
  onEncoderDrained(): void;
  onException(error: unknown): void;
}

export type CreateEncoder = (output: EncoderOutput) => BodyEncoder;

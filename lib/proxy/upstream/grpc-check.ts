import { clock } from "../../base/clock.js";
import { UNWATCHED, type Timed } from "../../base/deadlines.js";
import { UNREAD_REQUEST } from "../../protocols/http1/request-parser.js";
import type { Proxy } from "../proxy.js";
import type { PendingUpstream, Upstream, UpstreamListener } from "../sides.js";

const HEALTH_CHECK = "/grpc.health.v1.Health/Check";
const EMPTY_MESSAGE = Buffer.alloc(5);
const ignore = (): void => {};

type Open = (listener: UpstreamListener) => Upstream | PendingUpstream;

/** A call whose answer matters only for having a `grpc-status`, which a gRPC server gives even if it lacks the method. */
class HealthCall implements UpstreamListener {
  readonly request;
  readonly downstream = { privateConnections: null, readSize: 4096 };
  readonly attempts = null;
  readonly requestBody = { onBlocked: ignore, onDrained: ignore };
  readonly responseBody = { onData: ignore, onEnd: () => this.release(), beginRelay: () => null, onRelayed: ignore };
  readonly onInterim = ignore;
  readonly onResponseHead = ignore;
  readonly restartTimeout = ignore;
  private upstream: Upstream | PendingUpstream | null;

  constructor(
    private readonly proxy: Proxy,
    host: string,
    open: Open,
  ) {
    const bodyLength = EMPTY_MESSAGE.length;
    this.request = { ...UNREAD_REQUEST, method: "POST", target: HEALTH_CHECK, host, bodyLength, claimsGrpc: true };
    this.upstream = open(this);
    if (this.upstream.isReady) this.onUpstreamReady(this.upstream);
  }

  onUpstreamReady(upstream: Upstream): void {
    this.upstream = upstream;
    upstream.sendHead(this.request, "content-type: application/grpc\r\nte: trailers\r\nuser-agent: router2g\r\n");
    upstream.sendBody(EMPTY_MESSAGE, 0, EMPTY_MESSAGE.length);
    upstream.sendEnd("");
  }

  onSwitchingProtocols(): void {
    this.release();
  }

  onUpstreamFailure(): void {
    this.release();
  }

  onException(error: unknown): void {
    this.proxy.reportException(error);
    this.release();
  }

  release(): void {
    this.upstream?.release();
    this.upstream = null;
  }
}

/**
 * Whether a backend serves gRPC, whose callers may be silent for long. A content type is only the client's word for
 * that. The backend's is a `grpc-status`, and it is asked for one before a silent call would be cut off.
 */
export class GrpcCheck implements Timed {
  isConfirmed = false;
  deadline = Infinity;
  watchSlot = UNWATCHED;
  private readonly unconfirmedCalls = new Set<UpstreamListener>();
  private healthCall: HealthCall | null = null;

  constructor(
    private readonly proxy: Proxy,
    private readonly open: Open,
  ) {}

  add(call: UpstreamListener): void {
    if (this.isConfirmed || call instanceof HealthCall) return;
    if (this.unconfirmedCalls.add(call).size === 1) this.askLater();
  }

  delete(call: UpstreamListener): void {
    if (!this.unconfirmedCalls.delete(call) || this.unconfirmedCalls.size > 0) return;
    this.proxy.deadlines.forget(this);
    this.healthCall?.release();
  }

  confirm(): void {
    this.isConfirmed = true;
    this.proxy.deadlines.forget(this);
    for (const call of this.unconfirmedCalls) call.restartTimeout();
  }

  private askLater(): void {
    this.deadline = clock.now + this.proxy.settings.timeouts.client / 2;
    this.proxy.deadlines.watch(this);
  }

  onDeadline(): void {
    const [{ request }] = this.unconfirmedCalls;
    this.askLater();
    this.healthCall?.release();
    this.healthCall = new HealthCall(this.proxy, request.host, this.open);
  }

  onException(error: unknown): void {
    this.proxy.reportException(error);
  }
}

import { clock } from "../../base/clock.js";
import { turn, type TurnTask } from "../../base/turn.js";
import { hasContent, type RequestHead } from "../../protocols/http/message.js";
import { Http2ClientSession } from "../../protocols/http2/client-session.js";
import { ConnectionError, ErrorCode } from "../../protocols/streams/errors.js";
import type { SessionOwner } from "../../protocols/streams/session.js";
import { NoopHandler, TLS_REFUSED, type Fault, type Link } from "../../transport/transport.js";
import type { Failure } from "../failures.js";
import type { Proxy } from "../proxy.js";
import type { UpstreamListener } from "../sides.js";
import type { GrpcCheck } from "./grpc-check.js";
import { Http2Upstream } from "./http2-upstream.js";

/** Well short of the 2^30 stream ids that a connection has. */
const MAX_REQUESTS = 100_000_000;
/** Servers take a hundred or so reset or rejected streams for an attack, and end the connection with every client's streams on it. */
const MAX_ABORTS = 64;

export interface ConnectionCaller {
  onConnectionReady(connection: Http2Connection): void;
  /** It ended before it was ready. */
  onDialFailed(failure: Failure, detail: string): void;
}

/** One HTTP/2 connection to a backend. It is ready when the backend's settings have come. */
export class Http2Connection extends NoopHandler implements SessionOwner, TurnTask {
  readonly session: Http2ClientSession;
  /** What the requests that end with the connection, and have had no response, fail with. */
  failure: Failure = "backend_closed";
  detail = "";
  private state: "new" | "ready" | "retired" | "closed" = "new";
  private served = 0;
  private aborts = 0;
  private idleSince = clock.now;
  private heardAt = clock.now;

  constructor(
    readonly proxy: Proxy,
    readonly link: Link,
    readonly scheme: "http" | "https",
    /** What the backend's name stood for when this connection was made. */
    readonly ips: readonly string[],
    readonly grpc: GrpcCheck,
    private readonly caller: ConnectionCaller,
  ) {
    super();
    this.session = new Http2ClientSession(this, proxy.settings.limits);
    link.handler = this;
  }

  get isOpen(): boolean {
    return this.state === "ready" && this.session.lastProcessed === Infinity;
  }

  get isClosed(): boolean {
    return this.state === "closed";
  }

  hasRoomFor(request: RequestHead): boolean {
    const { session } = this;
    return this.isOpen && session.streams.size < session.capacity && !(hasContent(request) && session.isCongested);
  }

  /** Its `sendHead` must follow at once, since only then is its room taken. */
  serve(exchange: UpstreamListener, wasPooled: boolean): Http2Upstream {
    if (++this.served === MAX_REQUESTS) this.retire();
    return new Http2Upstream(this, exchange, wasPooled);
  }

  /** It takes no more streams, and closes after its last. */
  retire(): void {
    if (this.state === "ready") this.state = "retired";
  }

  isIdleSince(time: number): boolean {
    return this.session.streams.size === 0 && (this.idleSince <= time || !this.isOpen);
  }

  cancel(): void {
    this.letGo(ErrorCode.NO_ERROR);
  }

  // From its streams

  onStreamAborted(openedAt: number): void {
    const { connect, response } = this.proxy.settings.timeouts;
    // A host that vanished says nothing, and a steady flow of requests would keep its connection from ever idling out.
    const mayBeDead = this.heardAt <= openedAt && clock.now - openedAt >= Math.min(connect, response);
    if (++this.aborts === MAX_ABORTS || mayBeDead) this.retire();
  }

  onStreamClosed(): void {
    this.idleSince = clock.now;
  }

  onFlushDue(): void {
    turn.defer(this);
  }

  onTurnEnd(): void {
    this.session.flush(this.link);
  }

  // From the link

  override onData(bytes: Buffer, start: number, end: number): void {
    this.heardAt = clock.now;
    try {
      this.session.read(bytes, start, end);
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      const failure = this.state === "new" ? "backend_not_http2" : "backend_closed";
      return this.close(failure, this.session.isGreeted ? error.message : "", error.code);
    }
    if (this.state !== "new" || !this.session.isGreeted) return;
    this.state = "ready";
    this.caller.onConnectionReady(this);
  }

  override onEnd(): void {
    if (this.state === "new") this.close("connect_failed", "it closed without HTTP/2 settings");
    else this.close("backend_closed", "");
  }

  override onFault(fault: Fault): void {
    if (this.state !== "new") this.close("backend_reset", fault);
    else if (fault === TLS_REFUSED) this.close("backend_refused_certificate", "");
    else this.close("connect_failed", fault);
  }

  override onBlocked(): void {
    this.session.setLinkBlocked(true);
  }

  override onDrain(): void {
    this.session.setLinkBlocked(false);
  }

  override onException(error: unknown): void {
    this.proxy.reportException(error);
    this.close("internal_error", "", ErrorCode.INTERNAL_ERROR);
  }

  private close(failure: Failure, detail: string, code = ErrorCode.NO_ERROR): void {
    const wasAwaited = this.state === "new";
    this.failure = failure;
    this.detail = detail;
    this.letGo(code);
    if (wasAwaited) this.caller.onDialFailed(failure, detail);
  }

  private letGo(code: ErrorCode): void {
    if (this.isClosed) return;
    this.state = "closed";
    this.session.close(code, "");
    this.session.flush(this.link);
    this.link.linger();
  }
}

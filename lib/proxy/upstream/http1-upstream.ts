import type { Failure } from "../failures.js";
import { LinkSide } from "../link-side.js";
import type { Proxy } from "../proxy.js";
import type { ConnectionOwner, Upstream, UpstreamListener } from "../sides.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import {
  BodyLength,
  isConnectionChallenge,
  lengthToSend,
  logsInConnection,
  takesTrailers,
} from "../../protocols/http/message.js";
import type { RequestHead, ResponseHead } from "../../protocols/http/message.js";
import { Step } from "../../protocols/http1/parser.js";
import { ResponseParser } from "../../protocols/http1/response-parser.js";
import type { Endpoint, PoolKey } from "../../routing/backend.js";
import { clock } from "../../base/clock.js";
import { STALLED, TLS_REFUSED, type Fault, type Link, type LinkHandler } from "../../transport/transport.js";
import { unreadableResponse } from "./unreadable-response.js";

/** A backend reads this much together with the head, whether it wants it or not. */
const SMALL_BODY = 8 * 1024;

const enum Response {
  NotBegun,
  /** Some bytes have come, and the final head has not. */
  Begun,
  InBody,
  Whole,
}

/** A 101 that came before the end of its request's body, and what has come since. */
interface EarlySwitch {
  head: ResponseHead;
  bytes: Buffer[];
}

interface Pool {
  readonly proxy: Proxy;
  readonly era: number;
  keep(connection: Http1Upstream): void;
  drop(connection: Http1Upstream): void;
}

/** A connection to a backend that speaks HTTP/1.1 or 1.0, for one exchange at a time. */
export class Http1Upstream extends LinkSide implements LinkHandler, Upstream {
  readonly isReady = true;
  readonly isGrpcCall = false;
  wasPooled = false;
  mayRefuse = false;
  wantsRest = false;
  idleSince = clock.now;
  protected readonly parser: ResponseParser;
  private exchange: UpstreamListener | null = null;
  private response = Response.NotBegun;
  private isRequestWhole = false;
  private isReusable = false;
  private isUpload = false;
  /** It has carried a login that may hold for the whole connection, so it is never pooled again. */
  private isPrivate = false;
  /** Null for a private connection too, if its client cannot keep one. */
  private owner: ConnectionOwner | null = null;
  private earlySwitch: EarlySwitch | null = null;

  constructor(
    private readonly pool: Pool,
    link: Link,
    readonly poolKey: PoolKey,
    /** What the backend's name stood for when this connection was made. */
    readonly ips: readonly string[],
    /** The pool's, when the dial began. */
    readonly era: number,
  ) {
    super(link);
    this.parser = new ResponseParser(pool.proxy.settings.limits.responseHead);
    link.handler = this;
  }

  serve(exchange: UpstreamListener, wasPooled: boolean): this {
    this.exchange = exchange;
    this.sizeReads(exchange);
    this.wasPooled = wasPooled;
    // TLS 1.3 refuses a client's certificate only after the handshake.
    this.mayRefuse = !wasPooled && exchange.attempts?.endpoint.spec.tls !== undefined;
    this.response = Response.NotBegun;
    this.isRequestWhole = this.wantsRest = false;
    return this;
  }

  /** A reload may have changed the authorities that a backend's certificate is checked against. */
  isStillTrusted({ spec }: Endpoint): boolean {
    return spec.tls === undefined || this.era === this.pool.era;
  }

  // From the exchange

  sendHead(request: RequestHead, lines: FieldLines): void {
    this.parser.answersHead = request.method === "HEAD";
    // A backend that refuses an upgrade may have stopped reading HTTP all the same.
    this.isReusable = request.upgrade === null;
    this.isUpload = request.bodyLength > SMALL_BODY || request.bodyLength === BodyLength.Unknown;
    if (logsInConnection(request)) {
      this.isPrivate = true;
      this.owner = this.exchange?.downstream.privateConnections ?? null;
    }
    const framing = this.writer.begin(lengthToSend(request), true);
    const start = `${request.method} ${request.target} HTTP/1.1\r\nHost: ${request.host}\r\n`;
    this.link.writeText(start + lines + framing + connectionLines(request));
  }

  sendEnd(trailers: FieldLines): void {
    this.isRequestWhole = true;
    this.writer.end(trailers);
    if (this.earlySwitch !== null) setImmediate(() => this.switchLate());
  }

  /** What follows an early 101 has nowhere to go yet, and would pile up. */
  override resume(): void {
    if (this.earlySwitch === null) super.resume();
  }

  private switchLate(): void {
    const { exchange, earlySwitch } = this;
    if (exchange === null || earlySwitch === null) return;
    clock.update();
    this.earlySwitch = null;
    try {
      this.resume();
      this.switchProtocols(exchange, earlySwitch.head, Buffer.concat(earlySwitch.bytes));
    } catch (error) {
      this.onException(error);
    }
  }

  localAddress(): string {
    return this.link.localAddress();
  }

  release(): void {
    const { exchange } = this;
    const wasAnswered = this.response === Response.Whole;
    this.exchange = null;
    if (wasAnswered && this.isReusable && this.isRequestWhole && !this.isBlocked) return this.keep(exchange);
    if (this.response !== Response.NotBegun) this.owner?.onLost();
    if (this.isRequestWhole && (!this.isBlocked || (wasAnswered && this.wantsRest))) this.link.close();
    else this.link.reset();
  }

  private keep(exchange: UpstreamListener | null): void {
    this.resume();
    this.idleSince = clock.now;
    if (!this.isPrivate) return this.pool.keep(this);
    const attempts = exchange?.attempts;
    if (this.owner === null || !attempts) this.close();
    else this.owner.keep(attempts.plan.route.key, attempts.endpoint, this);
  }

  /** For a connection that is idle, and can no longer be used. */
  private drop(): void {
    (this.owner ?? this.pool).drop(this);
  }

  close(): void {
    this.link.close();
  }

  // From the link

  onData(bytes: Buffer, start: number, end: number): void {
    const { exchange } = this;
    if (exchange === null) return this.drop();
    if (this.earlySwitch !== null) return void this.earlySwitch.bytes.push(Buffer.from(bytes.subarray(start, end)));
    if (this.response === Response.Whole) return this.fail("bad_response", "bytes after the response");
    if (this.response === Response.NotBegun) this.response = Response.Begun;
    this.read(exchange, bytes, start, end);
    if (this.exchange === exchange) this.sizeReads(exchange);
    this.relayIfLong();
  }

  private sizeReads({ downstream }: UpstreamListener): void {
    this.link.setReadSize(downstream.readSize);
  }

  private read(exchange: UpstreamListener, bytes: Buffer, start: number, end: number): void {
    const { parser } = this;
    for (; this.exchange === exchange && this.earlySwitch === null; start = parser.at) {
      switch (parser.next(bytes, start, end)) {
        case Step.More:
          return;
        case Step.Head:
          this.takeHead(exchange, parser.takeHead(), bytes, end);
          break;
        case Step.Body:
          exchange.responseBody.onData(bytes, parser.bodyStart, parser.at);
          break;
        case Step.End:
          if (this.response === Response.InBody) return this.endResponse(exchange, parser.trailers, parser.at === end);
          break;
        case Step.Failure:
          return this.fail(...unreadableResponse(parser.failure, parser.failedField));
      }
    }
  }

  private takeHead(exchange: UpstreamListener, head: ResponseHead, bytes: Buffer, end: number): void {
    // An app that goes on with a login reads the request to its end, since the next step must come on this connection.
    const isRefusal = head.status >= 300 && !(this.isPrivate && isConnectionChallenge(head));
    // A refused upload may lie unread in the sockets, although all of it was sent.
    this.isReusable &&= head.keepAlive && !(this.isUpload && isRefusal) && !this.parser.hasMended;
    if (head.status >= 200) {
      this.response = Response.InBody;
      this.wantsRest = head.keepAlive && !isRefusal;
      if (!this.isReusable) this.owner?.onLost();
      return exchange.onResponseHead(head);
    }
    if (head.status !== 101) return exchange.onInterim(head);
    const rest = bytes.subarray(this.parser.at, end);
    if (this.isRequestWhole || exchange.request.upgrade === null) return this.switchProtocols(exchange, head, rest);
    // The new protocol begins where the request ends (RFC 9110 §7.8).
    this.earlySwitch = { head, bytes: [Buffer.from(rest)] };
    this.pause();
  }

  private switchProtocols(exchange: UpstreamListener, head: ResponseHead, early: Buffer): void {
    exchange.onSwitchingProtocols(head, () => {
      this.exchange = null;
      return { link: this.link, early: early.length > 0 ? early : null };
    });
  }

  private endResponse(exchange: UpstreamListener, trailers: FieldLines, isLastOfInput: boolean): void {
    this.response = Response.Whole;
    // After stray bytes, or an answer that did not wait for its request, the two ends may no longer be in step.
    const isInStep = this.isRequestWhole || (this.isPrivate && this.wantsRest);
    this.isReusable &&= isLastOfInput && !this.link.mayHaveMore && isInStep && !this.parser.hasMended;
    exchange.responseBody.onEnd(trailers);
  }

  protected relaySink(count: number): Link | null {
    return this.exchange?.responseBody.beginRelay(count) ?? null;
  }

  onRelayed(moved: number): void {
    this.noteRelayed(moved);
    this.exchange?.responseBody.onRelayed(moved);
  }

  onEnd(): void {
    if (this.exchange !== null && this.earlySwitch !== null) return;
    if (this.exchange !== null && this.parser.endsAtClose) return this.endResponse(this.exchange, "", false);
    this.fail(this.response === Response.NotBegun ? "backend_closed" : "response_cut_short", "");
  }

  onFault(fault: Fault): void {
    if (fault === STALLED) return this.fail("response_timeout", "the backend stopped reading");
    if (fault === TLS_REFUSED && this.response === Response.NotBegun)
      return this.fail("backend_refused_certificate", "");
    this.fail(this.response === Response.NotBegun ? "backend_reset" : "response_cut_short", fault);
  }

  private fail(failure: Failure, detail: string): void {
    this.isReusable = false;
    if (this.exchange === null) this.drop();
    else this.exchange.onUpstreamFailure(this.response === Response.Whole ? "upload_cut_short" : failure, detail);
  }

  onBlocked(): void {
    this.isBlocked = true;
    if (this.exchange === null) this.drop();
    else this.exchange.requestBody.onBlocked();
  }

  onDrain(): void {
    this.isBlocked = false;
    this.exchange?.requestBody.onDrained();
  }

  onConnect(): void {}

  onException(error: unknown): void {
    this.isReusable = false;
    if (this.exchange !== null) return this.exchange.onException(error);
    this.pool.proxy.reportException(error);
    this.drop();
  }
}

/** The fields that concern this hop alone, and the head's end. */
function connectionLines(request: RequestHead): string {
  if (request.upgrade !== null) return `Upgrade: ${request.upgrade}\r\nConnection: Upgrade\r\n\r\n`;
  return takesTrailers(request) ? "TE: trailers\r\nConnection: TE\r\n\r\n" : "\r\n";
}

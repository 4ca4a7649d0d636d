import type { Duplex } from "node:stream";
import { Exchange } from "../exchange.js";
import type { Failure } from "../failures.js";
import type { Downstream, OutgoingHead } from "../sides.js";
import { serve } from "../serve.js";
import { StreamSide } from "../stream-side.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import { BodyLength, hasContent, type RequestHead } from "../../protocols/http/message.js";
import { UNREAD_HEAD_REQUEST, UNREAD_REQUEST } from "../../protocols/http1/request-parser.js";
import { translateTrailers, type RawFields } from "../../protocols/http1/translate.js";
import { clock } from "../../base/clock.js";
import { UNWATCHED, type Timed } from "../../base/deadlines.js";
import { LINGER_QUIET_MS, type TunnelSide } from "../../transport/transport.js";
import type { TunnelLabel } from "../../transport/tunnels.js";
import type { MultiplexedConnection } from "./multiplexed-connection.js";

/** How long a head waits for the frame that shows whether it has a body. Clients send that frame at once. */
const FIRST_FRAME_MS = 100;

/**
 * One stream of an HTTP/2 or SPDY connection, as the downstream of an exchange. A subclass speaks to its engine: it sends
 * heads and ends, and calls `start` or `refuse`, the `onRequest` methods, `lose` and `onClosed`.
 */
export abstract class StreamDownstream<Stream extends Duplex = Duplex>
  extends StreamSide<Stream>
  implements Downstream, Timed
{
  deadline = Infinity;
  watchSlot = UNWATCHED;
  readonly privateConnections = null;
  protected exchange: Exchange | null = null;
  protected request = UNREAD_REQUEST;
  /** The head has come, and its exchange has not begun. */
  private isHeadHeld = false;
  private received = 0;
  private trailers: FieldLines = "";
  /** The bytes that the stream had not yet sent, when it was last looked at. */
  private unsent = 0;
  private lookedAt = 0;

  constructor(
    protected readonly connection: MultiplexedConnection,
    protected readonly stream: Stream,
  ) {
    super();
    connection.add(this);
  }

  abstract sendInterim(status: number, reason: string, lines: FieldLines): void;
  abstract sendHead(head: OutgoingHead, lines: FieldLines): void;
  abstract sendEnd(trailers: FieldLines): void;
  /** Resets the stream: as a failure, or to say that the rest of the request is not wanted. */
  protected abstract reset(isFailure: boolean): void;

  switchProtocols(_protocol: string, _lines: FieldLines, backend: TunnelSide, label: TunnelLabel): void {
    this.connection.clients.abandon(label);
    backend.link.close();
    this.abort();
  }

  /** Many clients end a request that has no body with an empty frame. An app must not get that as a chunked body. */
  protected start(request: RequestHead): void {
    const mayBeEmpty = request.bodyLength === BodyLength.Unknown && !request.expectsContinue && !request.isConversation;
    if (!mayBeEmpty) return serve(this.newExchange(request));
    this.request = request;
    this.isHeadHeld = true;
    this.deadline = clock.now + FIRST_FRAME_MS;
    this.connection.clients.proxy.deadlines.watch(this);
  }

  private startHeldHead(): void {
    serve(this.newExchange(this.request));
  }

  /** Answers a head that cannot be passed on. */
  protected refuse(failure: Failure, method: string | undefined): void {
    this.newExchange(method === "HEAD" ? UNREAD_HEAD_REQUEST : UNREAD_REQUEST).fail(failure);
  }

  protected newExchange(request: RequestHead): Exchange {
    const { clients, client } = this.connection;
    this.isHeadHeld = false;
    this.deadline = Infinity;
    this.request = request;
    return (this.exchange = new Exchange(clients.proxy, this, client, request, clock.now));
  }

  protected onRequestBody(bytes: Buffer): void {
    const { bodyLength } = this.request;
    this.received += bytes.length;
    // A byte past the stated length would be the start of another request to an HTTP/1.1 backend.
    if (this.received > (hasContent(this.request) && bodyLength < 0 ? Infinity : Math.max(bodyLength, 0))) {
      return this.lose("bad_framing");
    }
    if (bytes.length === 0) return;
    if (this.isHeadHeld) this.startHeldHead();
    this.exchange?.requestBody.onData(bytes, 0, bytes.length);
  }

  protected onRequestTrailers(raw: RawFields): void {
    const trailers = translateTrailers(raw, this.connection.clients.proxy.settings.limits.requestHead);
    if (trailers === null) this.lose("bad_field");
    else this.trailers = trailers;
  }

  /** Only for an end that the client really sent, and not for a reset. */
  protected onRequestEnd(): void {
    if (this.isHeadHeld) {
      if (this.trailers === "") this.request.bodyLength = BodyLength.None;
      this.startHeldHead();
    }
    if (this.received < this.request.bodyLength) this.lose("bad_framing");
    else if (hasContent(this.request)) this.exchange?.requestBody.onEnd(this.trailers);
  }

  /** Ends the exchange, if it is not over. */
  lose(failure: Failure, detail = ""): void {
    if (this.isHeadHeld) this.newExchange(this.request);
    this.exchange?.fail(failure, detail);
  }

  /** The stream is gone, however that came about. It may be called more than once. */
  onClosed(failure: Failure, detail = ""): void {
    this.lose(failure, detail);
    this.connection.clients.proxy.deadlines.forget(this);
    this.connection.remove(this);
  }

  onException(error: unknown): void {
    if (this.exchange !== null) return this.exchange.onException(error);
    this.connection.clients.proxy.reportException(error);
    this.abort();
  }

  finish(): void {
    this.exchange = null;
    this.resume();
    this.awaitProgress();
  }

  abort(): void {
    this.isHeadHeld = false;
    this.exchange = null;
    this.reset(true);
  }

  protected onBlocked(): void {
    this.exchange?.responseBody.onBlocked();
    this.awaitProgress();
  }

  protected onDrain(): void {
    if (this.exchange === null) return;
    this.deadline = Infinity;
    this.exchange.responseBody.onDrained();
  }

  /** Whether some of the response, if only its end, has yet to leave. */
  protected get isUnsent(): boolean {
    return this.stream.writableLength > 0;
  }

  /** When the client last showed, by more than what has left the stream, that it is still reading. */
  protected get encouragedAt(): number {
    // The transport times a link that is blocked, and until it drains the stream may only be waiting its turn.
    return this.connection.socket.writableLength > 0 ? clock.now : 0;
  }

  /** A client can stop reading one stream, by its window, without the link ever being blocked. */
  protected awaitProgress(): void {
    if (this.stream.destroyed) return;
    const { deadlines, settings } = this.connection.clients.proxy;
    this.unsent = this.stream.writableLength;
    this.lookedAt = clock.now;
    this.deadline = clock.now + Math.min(settings.timeouts.client, LINGER_QUIET_MS);
    deadlines.watch(this);
  }

  onDeadline(): void {
    if (this.isHeadHeld) return this.startHeldHead();
    const isStalled = this.isUnsent;
    // A stream that has been ended does not say when it has drained, and the request may still be coming.
    if (!isStalled && this.exchange !== null) return this.onDrain();
    if (isStalled) {
      if (this.stream.writableLength < this.unsent) return this.awaitProgress();
      this.lookedAt = Math.max(this.lookedAt, this.encouragedAt);
      this.deadline = this.lookedAt + this.connection.clients.proxy.settings.timeouts.client;
      if (this.deadline > clock.now) return;
    }
    this.lose("client_not_reading");
    this.reset(isStalled);
    this.onClosed("client_not_reading");
  }
}

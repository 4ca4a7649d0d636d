import { clock } from "../../base/clock.js";
import { UNWATCHED, type Timed } from "../../base/deadlines.js";
import type { FieldSection } from "../../protocols/http/field-section.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import { BodyLength, lengthToSend, takesTrailers, type ParseFailure } from "../../protocols/http/message.js";
import type { RequestHead } from "../../protocols/http/message.js";
import type { Http2ClientSession } from "../../protocols/http2/client-session.js";
import { ErrorCode } from "../../protocols/streams/errors.js";
import { GRPC_TYPE, toResponse, toTrailers } from "../../protocols/streams/heads.js";
import type { ResetCause, Stream, StreamHandler } from "../../protocols/streams/stream.js";
import type { Link } from "../../transport/transport.js";
import type { Failure } from "../failures.js";
import type { Proxy } from "../proxy.js";
import type { Upstream, UpstreamListener } from "../sides.js";
import { StreamSide } from "../stream-side.js";
import type { GrpcCheck } from "./grpc-check.js";
import { unreadableResponse } from "./unreadable-response.js";

const enum Response {
  NotBegun,
  Interim,
  InBody,
  Whole,
}

/** An `Http2Connection`, as its streams see it. */
interface Connection {
  readonly proxy: Proxy;
  readonly link: Link;
  readonly scheme: string;
  readonly session: Http2ClientSession;
  readonly grpc: GrpcCheck;
  readonly failure: Failure;
  readonly detail: string;
  retire(): void;
  onStreamAborted(openedAt: number): void;
}

/** One stream to a backend that speaks HTTP/2. */
export class Http2Upstream extends StreamSide implements Upstream, StreamHandler, Timed {
  readonly isReady = true;
  readonly mayRefuse = true;
  deadline = Infinity;
  watchSlot = UNWATCHED;
  protected stream!: Stream;
  private claimsGrpc = false;
  private isAnsweredAsGrpc = false;
  private answersHead = false;
  private response = Response.NotBegun;
  private isAccepted = false;
  /** What is still to come of a body of stated length, or `Infinity`. */
  private bodyLeft = Infinity;
  private trailers: FieldLines = "";
  private readonly openedAt = clock.now;

  constructor(
    private readonly connection: Connection,
    private exchange: UpstreamListener | null,
    public wasPooled: boolean,
  ) {
    super();
  }

  /** A backend that wants no more resets the stream (RFC 9113 §8.1). A gRPC call is over with its status. */
  get wantsRest(): boolean {
    return this.isAccepted && !this.claimsGrpc && !this.stream.isClosed;
  }

  get isGrpcCall(): boolean {
    return this.claimsGrpc && (this.isAnsweredAsGrpc || this.connection.grpc.isConfirmed);
  }

  // From the exchange

  localAddress(): string {
    return this.connection.link.localAddress();
  }

  sendHead(request: RequestHead, lines: FieldLines): void {
    const { session, scheme } = this.connection;
    const { method, host, target } = request;
    const length = lengthToSend(request);
    if (length >= 0) lines += `content-length: ${length}\r\n`;
    if (takesTrailers(request)) lines += "te: trailers\r\n";
    this.answersHead = method === "HEAD";
    this.claimsGrpc = request.claimsGrpc;
    if (this.claimsGrpc && this.exchange !== null) this.connection.grpc.add(this.exchange);
    this.stream = session.request({ method, scheme, authority: host, path: target }, lines);
    this.stream.handler = this;
  }

  sendEnd(trailers: FieldLines): void {
    this.stream.end(trailers);
  }

  release(): void {
    const stream = this.stream as Stream | undefined;
    if (this.claimsGrpc && this.exchange !== null) this.connection.grpc.delete(this.exchange);
    this.exchange = null;
    if (stream === undefined || stream.isClosed) return;
    const isOverBothWays = stream.hasReceivedEnd && !stream.isWritable;
    // Nothing is then sent, and the backend has no cause to count it.
    if (isOverBothWays && !stream.hasUnsent) return stream.reset(ErrorCode.CANCEL);
    if (!isOverBothWays || !this.wantsRest) return this.cancel();
    // The request's last bytes are waiting for a window.
    stream.resume();
    this.deadline = clock.now + this.connection.proxy.settings.timeouts.response;
    this.connection.proxy.deadlines.watch(this);
  }

  onDeadline(): void {
    this.cancel();
  }

  private cancel(): void {
    this.stream.reset(ErrorCode.CANCEL);
    this.connection.onStreamAborted(this.openedAt);
  }

  // From the stream

  onFields(section: FieldSection, isLast: boolean): void {
    const { exchange } = this;
    if (exchange === null || this.response === Response.Whole) return;
    if (isLast && this.claimsGrpc && !this.connection.grpc.isConfirmed) this.lookForGrpcStatus(section);
    if (this.response === Response.InBody) return this.onTrailers(section, isLast);
    const head = toResponse(section, this.answersHead, isLast);
    if (typeof head === "string") return this.failToRead(head, section);
    this.response = head.status < 200 ? Response.Interim : Response.InBody;
    if (head.status < 200) return exchange.onInterim(head);
    this.isAccepted = head.status < 300;
    this.isAnsweredAsGrpc = this.claimsGrpc && head.fields.mentions(GRPC_TYPE);
    if (this.isAnsweredAsGrpc) this.connection.grpc.delete(exchange);
    if (head.hasBody && head.bodyLength >= 0) {
      this.bodyLeft = head.bodyLength;
      // HTTP/1.1 can carry trailers only after a body of unstated length.
      if (head.fields.mentions("trailer: ") && head.fields.named("trailer") !== null)
        head.bodyLength = BodyLength.Unknown;
    }
    exchange.onResponseHead(head);
    if (!head.hasBody) this.endResponse();
  }

  private lookForGrpcStatus(section: FieldSection): void {
    if (section.toFields().named("grpc-status") !== null) this.connection.grpc.confirm();
  }

  private onTrailers(section: FieldSection, isLast: boolean): void {
    const trailers = isLast ? toTrailers(section) : null;
    if (trailers === null) this.failToRead(section.failure ?? "bad_field", section);
    else this.trailers = trailers;
  }

  onData(bytes: Buffer, start: number, end: number): void {
    if (this.response === Response.Whole) return;
    if (this.response !== Response.InBody) this.fail("bad_response", "a body before its head");
    else if ((this.bodyLeft -= end - start) < 0) this.fail("bad_response", "bytes after the response");
    else this.exchange?.responseBody.onData(bytes, start, end);
  }

  onEnd(): void {
    if (this.response === Response.Whole) return;
    if (this.response !== Response.InBody) this.fail("bad_response", "an end before its head");
    else if (this.bodyLeft > 0 && this.bodyLeft !== Infinity) this.fail("response_cut_short", "short of its length");
    else this.endResponse();
  }

  private endResponse(): void {
    this.response = Response.Whole;
    this.exchange?.responseBody.onEnd(this.trailers);
  }

  onReset(code: ErrorCode, cause: ResetCause): void {
    const { connection, stream } = this;
    // A whole response stays whole, however slow its client is.
    if (stream.hasReceivedEnd) stream.deliverRest();
    if (this.exchange === null) return;
    const failure = this.failureOf(code, cause);
    if (this.response === Response.NotBegun || cause === "fault") connection.onStreamAborted(this.openedAt);
    if (failure === "backend_refused_stream") {
      connection.retire();
      // Only by refusing a connection's first stream does a backend show that a new connection will not help.
      this.wasPooled ||= stream.id > 1;
    }
    this.fail(failure, cause === "connection" ? connection.detail : `HTTP/2 error ${code}`);
  }

  private failureOf(code: ErrorCode, cause: ResetCause): Failure {
    if (this.response === Response.Whole) return "upload_cut_short";
    if (this.response !== Response.NotBegun) return "response_cut_short";
    if (cause === "connection") return this.connection.failure;
    if (code === ErrorCode.REFUSED_STREAM) return "backend_refused_stream";
    return cause === "fault" || code === ErrorCode.PROTOCOL_ERROR ? "bad_response" : "backend_closed";
  }

  private failToRead(failure: ParseFailure, { failedField }: FieldSection): void {
    this.fail(...unreadableResponse(failure, failure === "bad_framing" ? "content-length" : failedField));
  }

  private fail(failure: Failure, detail: string): void {
    this.exchange?.onUpstreamFailure(failure, detail);
  }

  onBlocked(): void {
    this.exchange?.requestBody.onBlocked();
  }

  onDrain(): void {
    this.exchange?.requestBody.onDrained();
  }

  onClosed(): void {
    this.connection.proxy.deadlines.forget(this);
  }

  onException(error: unknown): void {
    if (this.exchange === null) this.connection.proxy.reportException(error);
    else this.exchange.onException(error);
  }
}

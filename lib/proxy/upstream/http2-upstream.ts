import { constants, type ClientHttp2Session, type ClientHttp2Stream } from "node:http2";
import type { Failure } from "../failures.js";
import type { Upstream, UpstreamListener } from "../sides.js";
import { StreamSide } from "../stream-side.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import {
  BodyLength,
  hasContent,
  lengthToSend,
  takesTrailers,
  type ParseFailure,
  type RequestHead,
} from "../../protocols/http/message.js";
import {
  findField,
  translateResponse,
  translateTrailers,
  unsafeFieldName,
  type RawFields,
} from "../../protocols/http1/translate.js";
import { addHeaders, newHeaders } from "../../protocols/http2/headers.js";
import { clock } from "../../base/clock.js";
import type { Fault, Link } from "../../transport/transport.js";
import type { Proxy } from "../proxy.js";
import { unreadableResponse } from "./unreadable-response.js";

const enum Response {
  NotBegun,
  Interim,
  InBody,
  Whole,
}

/** An `Http2Session`, as its streams see it. */
interface Session {
  readonly proxy: Proxy;
  readonly link: Link;
  readonly scheme: string;
  readonly engine: ClientHttp2Session;
  readonly streams: Map<number, Http2Upstream>;
  readonly ending: Fault | null | undefined;
  readonly lastProcessed: number;
  retire(): void;
  onStreamAborted(openedAt: number): void;
  onStreamClosed(id: number): void;
}

/** One stream to a backend that speaks HTTP/2. */
export class Http2Upstream extends StreamSide<ClientHttp2Stream> implements Upstream {
  readonly isReady = true;
  readonly mayRefuse = true;
  /** How many fields each block held on the wire, of those that the engine has yet to hand over. */
  readonly fieldCounts: number[] = [];
  protected stream!: ClientHttp2Stream;
  private exchange: UpstreamListener | null;
  private answersHead = false;
  private isConversation = false;
  private response = Response.NotBegun;
  private isAccepted = false;
  private isPaused = false;
  private readonly openedAt = clock.now;
  /** The backend has sent END_STREAM. The engine ends the body in the same way for a reset with NO_ERROR. */
  private hasEnded = false;
  private requestTrailers: FieldLines | null = null;
  private responseTrailers: FieldLines = "";

  constructor(
    private readonly session: Session,
    exchange: UpstreamListener,
    public wasPooled: boolean,
  ) {
    super();
    this.exchange = exchange;
  }

  /** A backend that wants no more resets the stream (RFC 9113 §8.1). A gRPC call is over with its status. */
  get wantsRest(): boolean {
    return this.isAccepted && !this.isConversation && !this.stream.closed;
  }

  // From the exchange

  localAddress(): string {
    return this.session.link.localAddress();
  }

  sendHead(request: RequestHead, lines: FieldLines): void {
    const headers = newHeaders();
    headers[":method"] = request.method;
    headers[":scheme"] = this.session.scheme;
    headers[":authority"] = request.host;
    headers[":path"] = request.target;
    addHeaders(headers, lines);
    const length = lengthToSend(request);
    if (length >= 0) headers["content-length"] = length;
    if (takesTrailers(request)) headers.te = "trailers";
    this.answersHead = request.method === "HEAD";
    this.isConversation = request.isConversation;

    // Waiting for trailers also keeps `close` from ending a body that was cut short as if it were whole.
    const waitForTrailers = hasContent(request);
    this.stream = this.session.engine.request(headers, { endStream: !waitForTrailers, waitForTrailers });
    const id = this.stream.id as number;
    this.session.streams.set(id, this);
    this.stream.on("error", () => {});
    this.listen("close", () => this.onClosed(id));
    this.listen("headers", (_fields: object, _flags: number, raw: RawFields) => this.onHead(raw, false));
    this.listen("response", (_fields: object, flags: number, raw: RawFields) => {
      this.onHead(raw, (flags & constants.NGHTTP2_FLAG_END_STREAM) !== 0);
    });
    this.listen("trailers", (_fields: object, _flags: number, raw: RawFields) => this.onTrailers(raw));
    if (waitForTrailers) this.listen("wantTrailers", () => this.sendTrailers());
  }

  sendEnd(trailers: FieldLines): void {
    this.requestTrailers = trailers;
    this.stream.end();
  }

  private sendTrailers(): void {
    if (this.requestTrailers === null || this.stream.closed || this.stream.destroyed) return;
    this.stream.sendTrailers(addHeaders(newHeaders(), this.requestTrailers));
  }

  override pause(): void {
    this.isPaused = true;
    this.updateFlow();
  }

  override resume(): void {
    this.isPaused = false;
    this.updateFlow();
  }

  private updateFlow(): void {
    // A stream that flows before its body has a listener drops that body.
    if (this.response < Response.InBody) return;
    // The rest of a body that has ended is at most one window, and would be lost if its connection closed.
    if (this.isPaused && !this.hasEnded) this.stream.pause();
    else this.stream.resume();
  }

  release(): void {
    this.exchange = null;
    const stream = this.stream as ClientHttp2Stream | undefined;
    if (stream === undefined || stream.closed) return void stream?.destroy();
    stream.resume();
    // The request's last bytes may still be waiting for a window.
    const isFinishing = this.response === Response.Whole && this.requestTrailers !== null && this.wantsRest;
    if (isFinishing && this.hasEnded)
      stream.setTimeout(this.session.proxy.settings.timeouts.response, () => this.cancel());
    else this.cancel();
  }

  private cancel(): void {
    this.stream.close(constants.NGHTTP2_CANCEL);
    this.session.onStreamAborted(this.openedAt);
  }

  // From the stream

  private onHead(raw: RawFields, hasEnded: boolean): void {
    const { exchange } = this;
    if (exchange === null) return;
    if (!this.isIntact(raw)) return this.failToRead("bad_field", raw);
    const head = translateResponse(raw, this.answersHead, hasEnded, this.session.proxy.settings.limits.responseHead);
    if (typeof head === "string") return this.failToRead(head, raw);
    this.response = head.status < 200 ? Response.Interim : Response.InBody;
    if (head.status < 200) return exchange.onInterim(head);
    this.isAccepted = head.status < 300;
    // HTTP/1.1 can carry trailers only after a body of unstated length. The engine still checks the length.
    if (head.hasBody && findField(raw, "trailer") !== undefined) head.bodyLength = BodyLength.Unknown;
    exchange.onResponseHead(head);
    if (!head.hasBody) return this.endResponse();
    this.listen("data", (bytes: Buffer) => this.exchange?.responseBody.onData(bytes, 0, bytes.length));
    this.listen("end", () => {
      if (this.hasEnded && this.stream.rstCode === 0 && !this.session.engine.destroyed) this.endResponse();
      else this.fail("response_cut_short", this.describeReset());
    });
    this.updateFlow();
  }

  private endResponse(): void {
    this.response = Response.Whole;
    // Until it has been read to its end, the stream does not say that it has closed.
    this.stream.resume();
    this.exchange?.responseBody.onEnd(this.responseTrailers);
  }

  private onTrailers(raw: RawFields): void {
    const trailers = translateTrailers(raw, this.session.proxy.settings.limits.responseHead);
    if (trailers === null || !this.isIntact(raw)) this.failToRead("bad_field", raw);
    else this.responseTrailers = trailers;
  }

  /** The engine silently leaves out a malformed field, which might be `content-encoding` or a security policy. */
  private isIntact(raw: RawFields): boolean {
    const missing = (this.fieldCounts.shift() ?? NaN) - raw.length / 2;
    // It also takes `content-length: 0` off a 204, where many servers put it.
    return missing === 0 || (missing === 1 && findField(raw, ":status") === "204");
  }

  onStreamEnd(): void {
    this.hasEnded = true;
    this.updateFlow();
  }

  private onClosed(id: number): void {
    this.session.onStreamClosed(id);
    if (this.exchange === null) return;
    const failure = this.failureOf(id);
    if (this.response === Response.NotBegun) this.session.onStreamAborted(this.openedAt);
    if (failure === "backend_refused_stream") {
      this.session.retire();
      // Only by refusing a connection's first stream does a backend show that a new connection will not help.
      this.wasPooled ||= id > 1;
    }
    this.fail(failure, this.describeReset());
  }

  private failureOf(id: number): Failure {
    const { ending, lastProcessed } = this.session;
    const { rstCode } = this.stream;
    if (this.response === Response.Whole) return "upload_cut_short";
    if (this.response !== Response.NotBegun) return "response_cut_short";
    if (rstCode === constants.NGHTTP2_REFUSED_STREAM || id > lastProcessed) return "backend_refused_stream";
    if (rstCode === constants.NGHTTP2_PROTOCOL_ERROR && !this.session.engine.destroyed) return "bad_response";
    return typeof ending === "string" ? "backend_reset" : "backend_closed";
  }

  private describeReset(): string {
    const { ending } = this.session;
    return ending === undefined ? `HTTP/2 error ${this.stream.rstCode}` : (ending ?? "");
  }

  private failToRead(failure: ParseFailure, raw: RawFields): void {
    this.fail(...unreadableResponse(failure, failure === "bad_framing" ? "content-length" : unsafeFieldName(raw)));
  }

  private fail(failure: Failure, detail: string): void {
    this.exchange?.onUpstreamFailure(failure, detail);
  }

  protected onBlocked(): void {
    this.exchange?.requestBody.onBlocked();
  }

  protected onDrain(): void {
    this.exchange?.requestBody.onDrained();
  }

  onException(error: unknown): void {
    if (this.exchange === null) this.session.proxy.reportException(error);
    else this.exchange.onException(error);
  }
}

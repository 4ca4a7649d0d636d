import { constants, type ClientHttp2Stream } from "node:http2";
import type { Exchange } from "../exchange/exchange.js";
import type { Failure } from "../exchange/failures.js";
import type { Upstream } from "../exchange/sides.js";
import { StreamSide } from "../exchange/stream-side.js";
import type { FieldLines } from "../http1/fields.js";
import { hasContent, takesTrailers, type ParseFailure, type RequestHead } from "../http1/message.js";
import { translateResponse, translateTrailers, type RawFields } from "../http1/translate.js";
import { addHeaders, newHeaders } from "../http2/headers.js";
import type { Http2Session } from "./http2-session.js";

/** One stream to a backend that speaks HTTP/2. */
export class Http2Upstream extends StreamSide<ClientHttp2Stream> implements Upstream {
  readonly isReady = true;
  /** A backend that answers in full before the request's end has finished with it (RFC 9113 §8.1). */
  readonly wantsRest = false;
  protected stream!: ClientHttp2Stream;
  private exchange: Exchange | null;
  private answersHead = false;
  private hasAnswered = false;
  /** The backend has sent END_STREAM. The engine ends the body in the same way for a reset with NO_ERROR. */
  private hasEnded = false;
  private requestTrailers: FieldLines | null = null;
  private responseTrailers: FieldLines = "";

  constructor(
    private readonly session: Http2Session,
    exchange: Exchange,
    readonly wasPooled: boolean,
  ) {
    super();
    this.exchange = exchange;
  }

  // From the exchange

  sendHead(request: RequestHead, lines: FieldLines): void {
    const headers = newHeaders();
    headers[":method"] = request.method;
    headers[":scheme"] = this.session.scheme;
    headers[":authority"] = request.host;
    headers[":path"] = request.target;
    addHeaders(headers, lines);
    if (request.bodyLength >= 0) headers["content-length"] = request.bodyLength;
    if (takesTrailers(request)) headers.te = "trailers";
    this.answersHead = request.method === "HEAD";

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

  /** The rest of a body that has ended is at most one window, and would be lost if its connection closed. */
  override pause(): void {
    if (!this.hasEnded) super.pause();
  }

  release(): void {
    this.exchange = null;
    const stream = this.stream as ClientHttp2Stream | undefined;
    if (stream?.closed) stream.destroy();
    else stream?.resume().close(constants.NGHTTP2_CANCEL);
  }

  // From the stream

  private onHead(raw: RawFields, hasEnded: boolean): void {
    const { exchange } = this;
    if (exchange === null) return;
    const head = translateResponse(raw, this.answersHead, hasEnded, this.session.proxy.settings.limits.responseHead);
    if (typeof head === "string") return this.failToRead(head);
    this.hasAnswered = true;
    if (head.status < 200) return exchange.onInterim(head);
    exchange.onResponseHead(head);
    if (!head.hasBody) return exchange.onResponseEnd("");
    this.listen("data", (bytes: Buffer) => this.exchange?.onResponseBody(bytes, 0, bytes.length));
    this.listen("end", () => {
      if (this.hasEnded && this.stream.rstCode === 0) this.exchange?.onResponseEnd(this.responseTrailers);
      else this.fail("response_cut_short", this.describeReset());
    });
  }

  private onTrailers(raw: RawFields): void {
    const trailers = translateTrailers(raw, this.session.proxy.settings.limits.responseHead);
    if (trailers === null) this.failToRead("bad_field");
    else this.responseTrailers = trailers;
  }

  onStreamEnd(): void {
    this.hasEnded = true;
    if (this.hasAnswered) this.resume();
  }

  private onClosed(id: number): void {
    this.session.onStreamClosed(id);
    if (this.exchange === null) return;
    const { ending } = this.session;
    if (this.hasAnswered) this.fail("response_cut_short", this.describeReset());
    else if (this.stream.rstCode === constants.NGHTTP2_REFUSED_STREAM) this.fail("backend_refused_stream", "");
    else this.fail(typeof ending === "string" ? "backend_reset" : "backend_closed", this.describeReset());
  }

  private describeReset(): string {
    const { ending } = this.session;
    return ending === undefined ? `HTTP/2 error ${this.stream.rstCode}` : (ending ?? "");
  }

  private failToRead(failure: ParseFailure): void {
    if (failure === "head_too_large") this.fail("response_head_too_large", "");
    else this.fail("bad_response", failure);
  }

  private fail(failure: Failure, detail: string): void {
    this.exchange?.onUpstreamFailure(failure, detail);
  }

  protected onBlocked(): void {
    this.exchange?.onUpstreamBlocked();
  }

  protected onDrain(): void {
    this.exchange?.onUpstreamDrained();
  }

  onException(error: unknown): void {
    if (this.exchange === null) this.session.proxy.reportException(error);
    else this.exchange.onException(error);
  }
}

import { constants, type ServerHttp2Stream } from "node:http2";
import type { Failure } from "../failures.js";
import type { OutgoingHead } from "../sides.js";
import { withoutNames, type FieldLines } from "../../protocols/http/fields.js";
import { logsInConnection, type RequestHead } from "../../protocols/http/message.js";
import { findField, translateRequest, type RawFields } from "../../protocols/http1/translate.js";
import { addHeaders, newHeaders } from "../../protocols/http2/headers.js";
import type { TunnelSide } from "../../transport/transport.js";
import type { TunnelLabel } from "../../transport/tunnels.js";
import { ExtendedConnect } from "../../protocols/websocket/extended-connect.js";
import type { MultiplexedConnection } from "./multiplexed-connection.js";
import { StreamDownstream } from "./stream-downstream.js";
import { StreamTunnelEnd } from "./stream-tunnel-end.js";

/** What a stream's frames have shown, that the engine does not tell. */
export interface Arrival {
  id: number;
  headFields: number;
  /** In its latest block. */
  fields: number;
  hasEnded: boolean;
  /** When the client last opened its window. */
  widenedAt: number;
  downstream: Http2Downstream | null;
}

/** An `Http2Connection`, as its streams see it. */
interface Connection extends MultiplexedConnection {
  readonly known: Map<number, Arrival>;
  readonly congestedAt: number;
  readonly hasFailed: boolean;
}

const PROTOCOL = "HTTP/2.0";
/** The engine sends no other final status. */
const HIGHEST_STATUS = 599;
/** A request may take a head, an empty end, a window and a priority. */
const FRAMES_EARNED_PER_RESPONSE = 4;
/** A download is acknowledged for the stream and for the connection, and gRPC adds a ping. */
const FRAMES_EARNED_PER_PIECE = 3;
const PIECE = 1024;
/** The engine queues interim responses with no sign of back-pressure, so a stream may have only so many bytes of them. */
const INTERIM_BYTES = 1024 * 1024;
/** Roughly what the engine holds for one, besides its fields. */
const INTERIM_OVERHEAD = 256;
const RESET_CONTENT = 205;

/** One stream of an HTTP/2 connection. */
export class Http2Downstream extends StreamDownstream<ServerHttp2Stream> {
  private responseTrailers: FieldLines = "";
  private interimBytes = 0;
  private handshake: ExtendedConnect | null = null;
  private tunnelEnd: StreamTunnelEnd | null = null;

  constructor(
    protected override readonly connection: Connection,
    stream: ServerHttp2Stream,
    private readonly arrival: Arrival,
  ) {
    super(connection, stream);
    arrival.downstream = this;
    // An error is followed by "close".
    stream.on("error", ignore);
    this.listen("close", () => {
      forestallError(stream);
      this.onClosed(this.lossMeans);
    });
  }

  begin(raw: RawFields): void {
    const request = this.readHead(raw);
    if (!this.stream.endAfterHeaders && this.handshake === null) this.listenForBody();
    if (this.stream.closed) return this.abort();
    if (typeof request === "string") this.refuse(request, findField(raw, ":method"));
    else if (logsInConnection(request)) this.requireHttp1(request);
    else this.start(request);
  }

  /** Such a login needs a connection to itself. Clients answer this code by sending the request again over HTTP/1.1. */
  private requireHttp1(request: RequestHead): void {
    this.stream.close(constants.NGHTTP2_HTTP_1_1_REQUIRED);
    this.newExchange(request).fail("http_1_1_required");
  }

  private readHead(raw: RawFields): RequestHead | Failure {
    const { limits } = this.connection.clients.proxy.settings;
    if (raw.length !== this.arrival.headFields * 2) return "bad_field";
    const protocol = findField(raw, ":protocol");
    if (protocol === undefined) return translateRequest(raw, PROTOCOL, this.stream.endAfterHeaders, limits);
    if (protocol.toLowerCase() !== "websocket") return "unsupported_method";
    this.handshake = new ExtendedConnect();
    const request = translateRequest(this.handshake.asGet(raw), PROTOCOL, true, limits);
    if (typeof request !== "string") request.upgrade = "websocket";
    return request;
  }

  private listenForBody(): void {
    this.listen("data", (bytes: Buffer) => this.onRequestBody(bytes));
    this.listen("trailers", (_fields: object, _flags: number, raw: RawFields) => {
      if (raw.length === this.arrival.fields * 2) this.onRequestTrailers(raw);
      else this.lose("bad_field");
    });
    this.listen("end", () => {
      if (this.arrival.hasEnded && !this.stream.destroyed) this.onRequestEnd();
      else this.lose(this.lossMeans);
    });
  }

  /** The engine takes a reset with NO_ERROR for an end, and would keep the stream until the response was written. */
  onReset(): void {
    const { stream } = this;
    const isOnlyUnread = this.arrival.hasEnded && stream.headersSent && stream.writableFinished;
    if (!isOnlyUnread) stream.destroy(RESET);
  }

  protected override get isUnsent(): boolean {
    return this.isOpen && this.stream.state.localClose === 0;
  }

  protected override get encouragedAt(): number {
    return Math.max(super.encouragedAt, this.arrival.widenedAt, this.connection.congestedAt);
  }

  private get lossMeans(): Failure {
    return this.connection.hasFailed ? "bad_frames" : "client_reset";
  }

  get isOpen(): boolean {
    return !this.stream.destroyed && !this.stream.closed;
  }

  sendInterim(status: number, _reason: string, lines: FieldLines): void {
    if (!this.isOpen || this.interimBytes > INTERIM_BYTES) return;
    this.interimBytes += lines.length + INTERIM_OVERHEAD;
    this.stream.additionalHeaders(Object.assign(addHeaders(newHeaders(), lines), { ":status": status }));
    if (this.interimBytes <= INTERIM_BYTES) return;
    process.nextTick(() => this.guarded(() => this.lose("bad_response", "too many interim responses"), []));
  }

  sendHead(head: OutgoingHead, lines: FieldLines): void {
    if (!this.isOpen) return;
    const headers = newHeaders();
    // To a client that asked for a WebSocket, any 2xx would mean that it has one.
    const isUntellable = head.status > HIGHEST_STATUS || (this.handshake !== null && head.status < 300);
    const status = (headers[":status"] = isUntellable ? 502 : head.status);
    if (isUntellable && this.exchange !== null) this.exchange.status = status;
    addHeaders(headers, lines);
    // A 205 must have no content (RFC 9110 §15.3.6), and the engine sends none.
    const length = status === RESET_CONTENT ? 0 : head.bodyLength;
    if (length >= 0) headers["content-length"] = length;
    const waitForTrailers = head.mayHaveTrailers && status !== RESET_CONTENT;
    const endStream = !head.hasBody || (length === 0 && !waitForTrailers);
    this.stream.respond(headers, { endStream, waitForTrailers });
    if (waitForTrailers) this.listen("wantTrailers", () => this.sendTrailers());
    this.connection.earn(FRAMES_EARNED_PER_RESPONSE);
  }

  override sendBody(bytes: Buffer, start: number, end: number): void {
    this.connection.earn(FRAMES_EARNED_PER_PIECE * Math.ceil((end - start) / PIECE));
    super.sendBody(bytes, start, end);
  }

  sendEnd(trailers: FieldLines): void {
    this.responseTrailers = trailers;
    this.stream.end();
  }

  private sendTrailers(): void {
    if (this.isOpen) this.stream.sendTrailers(addHeaders(newHeaders(), this.responseTrailers));
  }

  canSwitch(lines: FieldLines): boolean {
    return this.handshake?.isAnsweredBy(lines) ?? false;
  }

  override switchProtocols(_protocol: string, lines: FieldLines, backend: TunnelSide, label: TunnelLabel): void {
    this.exchange = null;
    if (!this.isOpen) {
      this.connection.clients.abandon(label);
      backend.link.close();
      return this.reset(true);
    }
    const accepted = withoutNames(lines, ["sec-websocket-accept"]);
    this.stream.respond(Object.assign(addHeaders(newHeaders(), accepted), { ":status": 200 }));
    this.connection.earn(FRAMES_EARNED_PER_RESPONSE);
    const end = (this.tunnelEnd = new StreamTunnelEnd(this, (isReset) => (isReset ? this.reset(true) : this.finish())));
    this.listen("data", (bytes: Buffer) => end.handler.onData(bytes, 0, bytes.length));
    this.listen("end", () => (this.arrival.hasEnded ? end.onEnd() : end.onFault()));
    this.connection.clients.streamTunnels.join({ link: end, early: null }, backend, label);
  }

  protected override onBlocked(): void {
    if (this.tunnelEnd?.isOpen) this.tunnelEnd.handler.onBlocked();
    else super.onBlocked();
  }

  protected override onDrain(): void {
    if (this.tunnelEnd?.isOpen) this.tunnelEnd.handler.onDrain();
    else super.onDrain();
  }

  override onClosed(failure: Failure, detail = ""): void {
    this.connection.known.delete(this.arrival.id);
    // Left to the engine, a stream that ends with its connection would be reset with NO_ERROR.
    if (this.isOpen) this.reset(true);
    this.tunnelEnd?.onFault();
    super.onClosed(failure, detail);
  }

  protected reset(isFailure: boolean): void {
    // `close` would end the body cleanly before it reset the stream.
    if (isFailure) this.stream.destroy(RESET);
    else this.stream.close(constants.NGHTTP2_NO_ERROR);
  }
}

const RESET = new Error("the response cannot be completed");

/**
 * A stream closes before its last write is confirmed. Node then makes an error that nobody reads, unless the stream
 * has one already, and its stack trace costs an eighth of the whole request.
 */
function forestallError(stream: ServerHttp2Stream): void {
  (stream as unknown as { _writableState: { errored: Error | null } })._writableState.errored ??= RESET;
}

function ignore(): void {}

import type { Failure } from "../failures.js";
import type { OutgoingHead } from "../sides.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import type { RequestHead } from "../../protocols/http/message.js";
import { findField, translateRequest } from "../../protocols/http1/translate.js";
import { decodeBlock, encodeBlock, encodeResponse, methodIn } from "../../protocols/spdy/header-block.js";
import type { SpdyStream } from "../../protocols/spdy/stream.js";
import type { MultiplexedConnection } from "./multiplexed-connection.js";
import { StreamDownstream } from "./stream-downstream.js";

const REQUEST_PSEUDO_FIELDS = [":method", ":path", ":version", ":host", ":scheme"];
/** A request may take a head, trailers, an empty end and a reset. */
const FRAMES_EARNED_PER_RESPONSE = 4;
/** A download is acknowledged for the stream and for the connection. */
const FRAMES_EARNED_PER_PIECE = 2;
const PIECE = 1024;

/** One stream of a SPDY connection. */
export class SpdyDownstream extends StreamDownstream<SpdyStream> {
  private hasTrailers = false;

  constructor(
    protected override readonly connection: MultiplexedConnection & { readonly protocol: string },
    override readonly stream: SpdyStream,
  ) {
    super(connection, stream);
    this.listen("error", (error: Error) => connection.onException(error));
    this.listen("close", () => this.onClosed("client_reset"));
  }

  begin(block: Buffer, hasEnded: boolean): void {
    if (hasEnded) {
      this.stream.receive(block.subarray(0, 0), true);
    } else {
      this.listen("data", (bytes: Buffer) => this.onRequestBody(bytes));
      this.listen("end", () => this.stream.destroyed || this.onRequestEnd());
    }
    this.guarded(() => {
      const request = this.readHead(block, hasEnded);
      if (typeof request === "string") this.refuse(request, methodIn(block));
      else this.start(request);
    }, []);
  }

  private readHead(block: Buffer, hasEnded: boolean): RequestHead | Failure {
    const { limits } = this.connection.clients.proxy.settings;
    const raw = decodeBlock(block, REQUEST_PSEUDO_FIELDS, limits);
    if (typeof raw === "string") return raw;
    if (!/^HTTP\/1\.[01]$/.test(findField(raw, ":version") ?? "")) return "unsupported_version";
    const request = translateRequest(raw, this.connection.protocol, hasEnded, limits);
    // No 100 can be sent, so the body is owed from the start, and `timeouts.client` answers a client that waits.
    if (typeof request !== "string") request.expectsContinue = false;
    return request;
  }

  onTrailerBlock(block: Buffer): void {
    const raw = decodeBlock(block, [], this.connection.clients.proxy.settings.limits);
    if (typeof raw === "string" || this.hasTrailers) this.lose("bad_field");
    else this.onRequestTrailers(raw);
    this.hasTrailers = true;
  }

  /** A stream has only one reply. */
  sendInterim(): void {}

  sendHead({ status, reason, bodyLength }: OutgoingHead, lines: FieldLines): void {
    this.stream.reply(encodeResponse(status, reason, lines, bodyLength));
    this.connection.earn(FRAMES_EARNED_PER_RESPONSE);
  }

  override sendBody(bytes: Buffer, start: number, end: number): void {
    this.connection.earn(FRAMES_EARNED_PER_PIECE * Math.ceil((end - start) / PIECE));
    super.sendBody(bytes, start, end);
  }

  sendEnd(trailers: FieldLines): void {
    if (trailers !== "") this.stream.trailers = encodeBlock(trailers);
    this.stream.end();
  }

  /** Small windows let a piece out bit by bit, which the stream's length does not show. */
  protected override get encouragedAt(): number {
    return Math.max(super.encouragedAt, this.stream.lastSentAt);
  }

  override onClosed(failure: Failure, detail = ""): void {
    this.stream.destroy();
    super.onClosed(failure, detail);
  }

  protected reset(isFailure: boolean): void {
    this.stream.reset(isFailure ? "INTERNAL_ERROR" : "CANCEL");
  }
}

import type { ControlFrame, GoAwayCode, ResetCode } from "spdy-transport";
import type { Client } from "../client.js";
import { FAILURES } from "../failures.js";
import { errorResponse, NO_CIRCUMSTANCES } from "../own-response.js";
import { FrameReader, type SpdyFrameEvents } from "../../protocols/spdy/frame-reader.js";
import { FrameWriter, type FrameOutput } from "../../protocols/spdy/frame-writer.js";
import { encodeResponse } from "../../protocols/spdy/header-block.js";
import {
  FIN,
  SpdyFrame,
  INITIAL_WINDOW,
  MAX_31_BITS,
  ProtocolError,
  UNIDIRECTIONAL,
} from "../../protocols/spdy/protocol.js";
import { Scheduler } from "../../protocols/spdy/scheduler.js";
import { RECEIVE_WINDOW, SpdyStream } from "../../protocols/spdy/stream.js";
import { clock } from "../../base/clock.js";
import type { Link } from "../../transport/transport.js";
import type { ClientConnections } from "./client-connections.js";
import { MultiplexedConnection, type OpenStream } from "./multiplexed-connection.js";
import { SpdyDownstream } from "./spdy-downstream.js";

/** It is given back as bytes come, so that no stream holds up another. The streams' own windows bound the memory. */
const CONNECTION_WINDOW = 1024 * 1024;
/** A client that leaves this much unread is not read either, or it could pile up replies without end. */
const MAX_BACKLOG = 256 * 1024;

export type SpdyProtocol = "SPDY/3.1" | "SPDY/3";

/** A client connection that speaks SPDY. */
export class SpdyConnection extends MultiplexedConnection implements SpdyFrameEvents, FrameOutput {
  private readonly reader = new FrameReader(this, this.clients.proxy.settings.limits.requestHead);
  private readonly writer = new FrameWriter(this);
  private readonly scheduler: Scheduler;
  private readonly downstreams = new Map<number, SpdyDownstream>();
  private readonly maxStreams = this.clients.proxy.settings.limits.streams;
  private initialWindow = INITIAL_WINDOW;
  private unacknowledged = 0;
  private lastSeen = 0;
  private lastAccepted = 0;
  private isInHead = false;
  private isGoingAway = false;
  private isInputPaused = false;

  constructor(
    clients: ClientConnections,
    link: Link,
    client: Client,
    deadline: number,
    readonly protocol: SpdyProtocol,
  ) {
    super(clients, link, client, deadline);
    this.scheduler = new Scheduler(this.writer, protocol === "SPDY/3" ? Infinity : INITIAL_WINDOW);
    if (++clients.spdyConnections > clients.proxy.settings.limits.spdyConnections) {
      this.closeAtLimit("limits.spdy_connections");
      return;
    }
    this.writer.settings(this.maxStreams, RECEIVE_WINDOW);
    if (protocol === "SPDY/3.1") this.writer.windowUpdate(0, CONNECTION_WINDOW - INITIAL_WINDOW);
    if (clients.isDraining) setImmediate(() => this.drain());
  }

  /** All input is dealt with here, inside the link's call, so whatever is thrown reaches `onException`. */
  screen(bytes: Buffer): number {
    try {
      this.reader.read(bytes);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.goAway("PROTOCOL_ERROR");
      this.close("bad_frames", error.message);
    }
    if (this.writer.backlog > MAX_BACKLOG && !this.isInputPaused) {
      this.isInputPaused = true;
      this.link.pause();
    }
    return 0;
  }

  onFrame(type: SpdyFrame, id: number, length: number): void {
    if (type === SpdyFrame.Data && length > 0 && this.downstreams.has(id)) return this.earnByUpload(length);
    if (!this.spend()) return this.passLimit("limits.control_frames");
    if (type === SpdyFrame.Data && id > this.lastSeen) this.writer.reset(id, "INVALID_STREAM");
    if (type !== SpdyFrame.SynStream && type !== SpdyFrame.Headers) return;
    this.isInHead = true;
    this.deadline = clock.now + this.clients.proxy.settings.timeouts.requestHead;
  }

  onHeaderBlock(type: SpdyFrame, id: number, flags: number, block: Buffer | null): void {
    this.isInHead = false;
    this.updateDeadline();
    if (block === null) return this.refuseHead(type === SpdyFrame.SynStream ? id : 0, "head_too_large");
    if (type === SpdyFrame.SynStream) return this.open(id, flags, block);
    const downstream = this.receiver(id);
    downstream?.onTrailerBlock(block);
    if (flags & FIN) downstream?.stream.receive(block.subarray(0, 0), true);
  }

  private open(id: number, flags: number, block: Buffer): void {
    if (!this.isNew(id)) throw new ProtocolError("a stream's id is out of order");
    this.lastSeen = id;
    if (flags & UNIDIRECTIONAL) return this.writer.reset(id, "PROTOCOL_ERROR");
    const isPastLimit = this.downstreams.size >= this.maxStreams;
    if (isPastLimit) this.warnOfStreamLimit();
    if (this.isGoingAway || isPastLimit) return this.writer.reset(id, "REFUSED_STREAM");
    this.lastAccepted = id;
    const downstream = new SpdyDownstream(this, new SpdyStream(id, this.initialWindow, this.writer, this.scheduler));
    this.downstreams.set(id, downstream);
    downstream.begin(block, (flags & FIN) !== 0);
  }

  private isNew(id: number): boolean {
    return id % 2 === 1 && id > this.lastSeen;
  }

  onData(id: number, bytes: Buffer, isLast: boolean): void {
    this.unacknowledged += bytes.length;
    if (this.unacknowledged >= CONNECTION_WINDOW / 4 && this.protocol === "SPDY/3.1") {
      this.writer.windowUpdate(0, this.unacknowledged);
      this.unacknowledged = 0;
    }
    const downstream = this.receiver(id);
    if (downstream === null) return;
    if (bytes.length > downstream.stream.receiveWindow) this.resetForFault(downstream, "FLOW_CONTROL_ERROR");
    else downstream.stream.receive(bytes, isLast);
  }

  /** The downstream of a stream on which the client may still send. */
  private receiver(id: number): SpdyDownstream | null {
    const downstream = this.downstreams.get(id);
    if (downstream === undefined || downstream.stream.destroyed) return null;
    if (!downstream.stream.hasClientEnded) return downstream;
    this.resetForFault(downstream, "STREAM_CLOSED");
    return null;
  }

  private resetForFault(downstream: SpdyDownstream, code: ResetCode): void {
    downstream.stream.reset(code);
    downstream.onClosed("bad_frames", code);
  }

  onControl(frame: ControlFrame): void {
    if (frame.type === "RST") this.downstreams.get(frame.id)?.onClosed("client_reset");
    else if (frame.type === "PING" && !frame.ack) this.writer.ping(frame.opaque);
    else if (frame.type === "WINDOW_UPDATE") this.onWindowUpdate(frame.id, frame.delta & MAX_31_BITS);
  }

  private onWindowUpdate(id: number, delta: number): void {
    const downstream = this.downstreams.get(id);
    if (downstream !== undefined) this.widen(downstream, delta);
    if (id !== 0 || this.protocol === "SPDY/3") return;
    if ((this.scheduler.window += delta) > MAX_31_BITS) throw new ProtocolError("a window is too large");
    this.scheduler.run();
  }

  onInitialWindow(size: number): void {
    const delta = size - this.initialWindow;
    this.initialWindow = size;
    for (const downstream of this.downstreams.values()) this.widen(downstream, delta);
  }

  private widen(downstream: SpdyDownstream, delta: number): void {
    if (downstream.stream.sendWindow + delta > MAX_31_BITS) this.resetForFault(downstream, "FLOW_CONTROL_ERROR");
    else downstream.stream.widen(delta);
  }

  send(bytes: Buffer, done: () => void): void {
    this.socket.write(bytes, done);
  }

  onSent(): void {
    if (this.isInputPaused) this.link.resume();
    this.isInputPaused = false;
    this.scheduler.run();
  }

  override remove(downstream: OpenStream): void {
    super.remove(downstream);
    this.downstreams.delete((downstream as SpdyDownstream).stream.id);
  }

  protected override updateDeadline(): void {
    if (this.isGoingAway && this.streams.size === 0) this.deadline = clock.now;
    else if (!this.isInHead) super.updateDeadline();
  }

  override onDeadline(): void {
    if (this.isInHead && !this.isGoingAway) this.refuseHead(this.reader.openingStream, "head_timeout");
    else super.onDeadline();
  }

  override onException(error: unknown): void {
    this.goAway("INTERNAL_ERROR");
    super.onException(error);
  }

  /** Later heads cannot be inflated without this one, so the connection ends with it. */
  private refuseHead(id: number, failure: "head_too_large" | "head_timeout"): void {
    if (this.isNew(id) && !this.isGoingAway) {
      const { status, reason, lines } = errorResponse(failure, NO_CIRCUMSTANCES, this.clients.proxy.settings);
      this.writer.reply(id, encodeResponse(status, reason, lines, 0));
      this.writer.end(id);
      this.lastAccepted = id;
    }
    this.passLimit(FAILURES[failure].limit as string);
  }

  private passLimit(limit: string): void {
    this.goAway("PROTOCOL_ERROR");
    this.closeAtLimit(limit);
  }

  private goAway(code: GoAwayCode): void {
    if (!this.isGoingAway) this.writer.goAway(this.lastAccepted, code);
    this.isGoingAway = true;
  }

  drain(): void {
    this.goAway("OK");
    this.updateDeadline();
  }

  protected closeEngine(): void {
    this.clients.spdyConnections--;
    this.reader.stop();
    this.goAway("OK");
    const last = this.writer.close();
    if (last.length > 0) this.link.write(last, 0, last.length);
  }
}

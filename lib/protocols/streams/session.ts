import type { FieldLines } from "../http/fields.js";
import { Allowance } from "./allowance.js";
import { ErrorCode, windowTooLarge } from "./errors.js";
import { FrameOutput, type ByteSink } from "./frame-output.js";
import { FrameReader, type FrameSink } from "./frame-reader.js";
import { Progress } from "./progress.js";
import { WINDOW_BUDGET } from "./receive-window.js";
import { MAX_31_BITS, MAX_DATA_LENGTH, Stream, type StreamHost } from "./stream.js";

/** It is given back as bytes come, so that no stream holds up another. The streams' own windows bound the memory. */
export const CONNECTION_WINDOW = 2 ** 29;
/** Each piece of a body may be acknowledged for the stream and for the connection, and gRPC adds a ping. */
const FRAMES_EARNED_PER_PIECE = 3;
export const PIECE = 1024;

export interface SessionLimits {
  streams: number;
  controlFrames: number;
}

export interface SessionOwner {
  /** `flush` must be called before the turn ends. */
  onFlushDue(): void;
  /** It may be called from inside any call on a stream. */
  onStreamClosed(): void;
}

/**
 * One multiplexed connection, with no I/O: its streams, its windows, and the turns that the streams take at sending.
 * A subclass reads and writes the frames of its protocol.
 */
export abstract class Session implements StreamHost, FrameSink {
  readonly streams = new Map<number, Stream>();
  readonly allowance: Allowance;
  /** Of all streams together. */
  readonly progress = new Progress();
  isClosed = false;
  isLinkBlocked = false;
  /** Windows do not grow while it is 0. */
  roundTrip = 0;
  windowBudget = WINDOW_BUDGET;
  protected readonly output = new FrameOutput(this);
  protected readonly reader: FrameReader;
  /** How many streams have yet to send their end. */
  protected senders = 0;
  /** The streams that only the link or the connection's window holds back, in their order of turns. */
  protected readonly waiting = new Set<Stream>();
  protected initialWindow: number;
  private unsettled: Stream[] | null = null;
  private isFlushDue = false;
  private receivedSinceUpdate = 0;

  /** `sendWindow` is the connection's. Streams begin with the same, until the peer says otherwise. */
  constructor(
    protected readonly owner: SessionOwner,
    limits: SessionLimits,
    headLength: number,
    protected sendWindow: number,
  ) {
    this.allowance = new Allowance(limits.controlFrames + limits.streams);
    this.reader = new FrameReader(this, headLength);
    this.initialWindow = sendWindow;
  }

  abstract onFrameHead(bytes: Buffer, at: number): void;
  abstract onPayload(bytes: Buffer, start: number, end: number, left: number): void;
  abstract sendEnd(id: number, trailers: FieldLines): void;
  abstract sendReset(id: number, code: ErrorCode): void;
  abstract sendWindowUpdate(id: number, increment: number): void;
  /** Names the last stream that was or will be served. It may be called more than once. */
  abstract sendGoAway(code: ErrorCode, text: string): void;
  protected abstract sendDataHead(id: number, length: number): void;

  // From the owner

  /** Throws a `ConnectionError` if the connection cannot go on. The bytes must stay as they are until the turn ends. */
  read(bytes: Buffer, start: number, end: number): void {
    this.reader.read(bytes, start, end);
  }

  /** Returns how many bytes it wrote. */
  flush(sink: ByteSink): number {
    this.sendWaiting();
    for (let streams = this.unsettled; streams !== null; streams = this.unsettled) {
      this.unsettled = null;
      for (const stream of streams) stream.settle();
      this.sendWaiting();
    }
    this.isFlushDue = false;
    return this.output.flushTo(sink);
  }

  setLinkBlocked(isBlocked: boolean): void {
    this.isLinkBlocked = isBlocked;
    this.sendWaiting();
  }

  /** Says goodbye and ends every stream. One more `flush` must follow. */
  close(code: ErrorCode, text: string): void {
    this.sendGoAway(code, text);
    this.isClosed = true;
    for (const stream of this.streams.values()) {
      // Some clients would take the connection's end for the end of the body.
      if (stream.isWritable || stream.hasUnsent) this.sendReset(stream.id, ErrorCode.INTERNAL_ERROR);
      stream.abort(code, "connection");
    }
  }

  // From its streams

  roomFor(_stream: Stream): number {
    return this.isLinkBlocked ? 0 : this.sendWindow;
  }

  sendData(id: number, bytes: Buffer, start: number, end: number): void {
    this.sendWindow -= end - start;
    this.progress.add(end - start);
    while (start < end) {
      const length = Math.min(end - start, MAX_DATA_LENGTH);
      this.sendDataHead(id, length);
      this.output.append(bytes, start, (start += length));
    }
  }

  enqueue(stream: Stream): void {
    this.waiting.add(stream);
  }

  schedule(stream: Stream): void {
    (this.unsettled ??= []).push(stream);
    this.onDue();
  }

  /** By the pieces as they are written and not as they are framed, or a window opened byte by byte would pay for itself. */
  onWritten(count: number): void {
    this.allowance.earn(FRAMES_EARNED_PER_PIECE * Math.ceil(count / PIECE));
  }

  onSendingEnded(): void {
    this.senders--;
  }

  onStreamClosed(stream: Stream): void {
    this.streams.delete(stream.id);
    if (this.waiting.size > 0) {
      this.waiting.delete(stream);
      this.onDue();
    }
    this.owner.onStreamClosed();
  }

  onDue(): void {
    if (!this.isFlushDue) this.owner.onFlushDue();
    this.isFlushDue = true;
  }

  // For the subclass

  protected addStream(id: number): Stream {
    const stream = new Stream(this, id, this.initialWindow);
    this.streams.set(id, stream);
    this.senders++;
    return stream;
  }

  /** Every byte of DATA counts against the connection's window, whatever becomes of it. */
  protected countReceived(length: number): void {
    if ((this.receivedSinceUpdate += length) < CONNECTION_WINDOW / 2) return;
    this.sendWindowUpdate(0, this.receivedSinceUpdate);
    this.receivedSinceUpdate = 0;
  }

  protected widenConnection(increment: number): void {
    if ((this.sendWindow += increment) > MAX_31_BITS) throw windowTooLarge();
    this.sendWaiting();
  }

  protected widenStream(stream: Stream, increment: number): void {
    stream.unacknowledged = Math.max(0, stream.unacknowledged - increment);
    stream.widen(increment);
    this.sendWaiting();
  }

  protected setInitialWindow(size: number): void {
    if (size > MAX_31_BITS) throw windowTooLarge();
    const increment = size - this.initialWindow;
    this.initialWindow = size;
    for (const stream of this.streams.values()) {
      // Unlike a window update that overflows, this is a fault of the connection (RFC 9113 §6.9.2).
      if (stream.sendWindow + increment > MAX_31_BITS) throw windowTooLarge();
      stream.widen(increment);
    }
    this.sendWaiting();
  }

  /** A frame each in turn, until a whole round has sent nothing. */
  private sendWaiting(): void {
    const { waiting } = this;
    if (waiting.size === 0) return;
    let passedOver = 0;
    for (const stream of waiting) {
      if (this.sendWindow <= 0 || this.isLinkBlocked || passedOver >= waiting.size) return;
      waiting.delete(stream);
      const hasSent = stream.sendWaiting() > 0;
      const hasMore = stream.hasUnsent && stream.sendWindow > 0;
      if (hasMore) waiting.add(stream);
      passedOver = hasSent ? 0 : passedOver + Number(hasMore);
    }
  }
}

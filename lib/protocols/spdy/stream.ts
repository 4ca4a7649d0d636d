import { Duplex } from "node:stream";
import type { ResetCode } from "spdy-transport";
import { clock } from "../../base/clock.js";
import type { FrameWriter } from "./frame-writer.js";
import type { Scheduler } from "./scheduler.js";

/** How far a request's body may run ahead of its backend. */
export const RECEIVE_WINDOW = 256 * 1024;

const NOTHING = Buffer.alloc(0);

type Callback = (error?: Error | null) => void;

/** The two bodies of one stream, under flow control. Only a FIN ends either; a reset destroys the stream. */
export class SpdyStream extends Duplex {
  /** A header block to send after the body. */
  trailers: Buffer | null = null;
  hasClientEnded = false;
  receiveWindow = RECEIVE_WINDOW;
  lastSentAt = 0;
  private unacknowledged = 0;
  private wantsInput = true;
  /** Input is copied here while it is not wanted, since a tiny slice would keep its whole read alive. */
  private held: Buffer = NOTHING;
  private heldLength = 0;
  private outgoing: Buffer = NOTHING;
  private afterSent: Callback | null = null;

  constructor(
    readonly id: number,
    public sendWindow: number,
    private readonly writer: FrameWriter,
    private readonly scheduler: Scheduler,
  ) {
    super({ readableHighWaterMark: 1, writableHighWaterMark: 64 * 1024 });
  }

  reply(block: Buffer): void {
    if (!this.destroyed) this.writer.reply(this.id, block);
  }

  reset(code: ResetCode): void {
    if (!this.destroyed) this.writer.reset(this.id, code);
    this.destroy();
  }

  /** The bytes must fit the window. */
  receive(bytes: Buffer, isLast: boolean): void {
    this.receiveWindow -= bytes.length;
    this.hasClientEnded = isLast;
    if (this.wantsInput) this.deliver(bytes);
    else this.hold(bytes);
  }

  private hold(bytes: Buffer): void {
    const length = this.heldLength + bytes.length;
    if (length > this.held.length) {
      const larger = Buffer.allocUnsafe(Math.min(length * 2, RECEIVE_WINDOW));
      this.held.copy(larger, 0, 0, this.heldLength);
      this.held = larger;
    }
    this.heldLength += bytes.copy(this.held, this.heldLength);
  }

  private deliver(bytes: Buffer): void {
    if (bytes.length > 0) this.wantsInput = this.push(bytes);
    if (this.destroyed) return;
    if (this.hasClientEnded) return void this.push(null);
    this.unacknowledged += bytes.length;
    if (this.unacknowledged < RECEIVE_WINDOW / 4) return;
    this.writer.windowUpdate(this.id, this.unacknowledged);
    this.receiveWindow += this.unacknowledged;
    this.unacknowledged = 0;
  }

  override _read(): void {
    const bytes = this.held.subarray(0, this.heldLength);
    this.held = NOTHING;
    this.heldLength = 0;
    this.wantsInput = true;
    this.deliver(bytes);
  }

  /** `delta` is negative when the client shrinks all its windows. */
  widen(delta: number): void {
    this.sendWindow += delta;
    if (this.afterSent !== null) this.scheduler.add(this);
  }

  /** Sends at most `limit` bytes, and returns how many. */
  sendFrame(limit: number): number {
    const { outgoing, afterSent } = this;
    const length = Math.min(limit, this.sendWindow, outgoing.length);
    if (length <= 0 || afterSent === null) return 0;
    this.sendWindow -= length;
    this.lastSentAt = clock.now;
    this.writer.data(this.id, outgoing.subarray(0, length));
    if (length < outgoing.length) {
      this.outgoing = outgoing.subarray(length);
      this.scheduler.add(this);
    } else {
      this.outgoing = NOTHING;
      this.afterSent = null;
      afterSent();
    }
    return length;
  }

  override _write(bytes: Buffer, _encoding: string, callback: Callback): void {
    if (bytes.length === 0) return callback();
    this.outgoing = bytes;
    this.afterSent = callback;
    this.scheduler.add(this);
  }

  override _final(callback: Callback): void {
    if (this.destroyed) return;
    // The FIN has a frame of its own, because clients on `spdy-transport` overlook it on HEADERS.
    if (this.trailers !== null) this.writer.headers(this.id, this.trailers);
    this.writer.end(this.id);
    callback();
  }

  override _destroy(error: Error | null, callback: Callback): void {
    this.scheduler.remove(this);
    this.afterSent = null;
    callback(error);
  }
}

import { constants, createGzip, type Gzip } from "node:zlib";
import { clock } from "../../base/clock.js";
import { ByteQueue } from "../../protocols/streams/byte-queue.js";
import type { BodyEncoder, EncoderOutput } from "../../proxy/sides.js";

/** Each holds about 300 KiB. A response that finds none free goes as it is. */
const MOST_AT_ONCE = 256;
const FULL_ABOVE = 64 * 1024;

let open = 0;

/** Compresses a body on Node's thread pool. What came in one turn is flushed, so that a slow stream is not held back. */
export class GzipEncoder implements BodyEncoder {
  private readonly gzip: Gzip;
  private waiting = new ByteQueue();
  private isBusy = false;
  private isClosed = false;
  private whenDone: (() => void) | null = null;

  static get isAvailable(): boolean {
    return open < MOST_AT_ONCE;
  }

  constructor(
    level: number,
    private readonly output: EncoderOutput,
  ) {
    open++;
    this.gzip = createGzip({ level, flush: constants.Z_SYNC_FLUSH })
      .on("data", (bytes: Buffer) => this.tell(() => output.onEncoded(bytes)))
      .on("end", () => this.tell(() => this.whenDone?.()))
      .on("error", (error) => this.tell(() => output.onException(error)));
  }

  get isFull(): boolean {
    return this.waiting.length > FULL_ABOVE;
  }

  /** Returns whether it will take more. */
  write(bytes: Buffer, start: number, end: number): boolean {
    this.waiting.push(bytes, start, end);
    this.scheduleFeed();
    return !this.isFull;
  }

  end(whenDone: () => void): void {
    this.whenDone = whenDone;
    this.scheduleFeed();
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    open--;
    this.gzip.destroy();
  }

  private scheduleFeed(): void {
    if (!this.isBusy) setImmediate(() => this.tell(() => this.feed()));
    this.isBusy = true;
  }

  private feed(): void {
    const wasFull = this.isFull;
    const bytes = this.waiting.toBuffer();
    this.waiting = new ByteQueue();
    if (this.whenDone !== null) return void this.gzip.end(bytes);
    this.isBusy = bytes.length > 0;
    if (this.isBusy) this.gzip.write(bytes, () => this.tell(() => this.feed()));
    if (wasFull) this.output.onEncoderDrained();
  }

  private tell(action: () => void): void {
    if (this.isClosed) return;
    clock.update();
    try {
      action();
    } catch (error) {
      this.output.onException(error);
    }
  }
}

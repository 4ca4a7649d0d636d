import { Duplex } from "node:stream";
import type { Fault, Link, LinkHandler } from "./transport.js";

type DuplexCallback = (error?: Error | null) => void;

export interface DuplexOwner {
  /** Sees all input first, and returns how much of it the stream may have. */
  screen(bytes: Buffer): number;
  /** Sees all output first, and may change it in place. */
  onOutput?(bytes: Buffer): void;
  /** The peer has ended or failed. Called before the stream learns of it. */
  onLinkLost(fault: Fault | null): void;
  onException(error: unknown): void;
}

/** A link as a Node stream, for protocol engines that expect a socket. Destroying it closes the link gently. */
export class LinkDuplex extends Duplex implements LinkHandler {
  hasWritten = false;
  private isLinkPaused = false;
  private isLinkBlocked = false;
  private afterDrain: DuplexCallback | null = null;

  constructor(
    private readonly link: Link,
    private readonly owner: DuplexOwner,
  ) {
    super({ allowHalfOpen: true });
    link.handler = this;
    // The engine has by then been given all that the peer sent, and a turn in which to pass it on.
    this.on("end", () => setImmediate(() => this.destroy()));
  }

  override _read(): void {
    if (this.isLinkPaused) this.link.resume();
    this.isLinkPaused = false;
  }

  override _writev(chunks: { chunk: Buffer }[], callback: DuplexCallback): void {
    for (const { chunk } of chunks) {
      this.owner.onOutput?.(chunk);
      this.hasWritten = true;
      this.link.write(chunk, 0, chunk.length);
    }
    if (this.isLinkBlocked) this.afterDrain = callback;
    else callback();
  }

  override _destroy(error: Error | null, callback: DuplexCallback): void {
    this.link.linger();
    callback(error);
  }

  onData(bytes: Buffer, start: number, end: number): void {
    const copy = Buffer.allocUnsafe(end - start);
    bytes.copy(copy, 0, start, end);
    const allowed = this.owner.screen(copy);
    if (allowed > 0) this.feed(allowed < copy.length ? copy.subarray(0, allowed) : copy);
  }

  /** Gives the stream input that has been screened, and reads no more while the stream is full. */
  feed(bytes: Buffer): void {
    if (this.push(bytes)) return;
    if (!this.isLinkPaused) this.link.pause();
    this.isLinkPaused = true;
  }

  onEnd(): void {
    this.owner.onLinkLost(null);
    this.push(null);
  }

  onFault(fault: Fault): void {
    this.owner.onLinkLost(fault);
    this.push(null);
    this.onDrain();
  }

  onBlocked(): void {
    this.isLinkBlocked = true;
  }

  onDrain(): void {
    const { afterDrain } = this;
    this.isLinkBlocked = false;
    this.afterDrain = null;
    afterDrain?.();
  }

  onConnect(): void {}
  onRelayed(): void {}

  onException(error: unknown): void {
    this.owner.onException(error);
  }
}

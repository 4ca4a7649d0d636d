import type { Duplex } from "node:stream";
import { clock } from "../base/clock.js";

/** What the sides of the multiplexed protocols share: a stream of Node's on which bodies come and go. */
export abstract class StreamSide<Stream extends Duplex> {
  protected abstract readonly stream: Stream;
  protected isBlocked = false;

  abstract onException(error: unknown): void;
  protected abstract onBlocked(): void;
  protected abstract onDrain(): void;

  /** An exception in a listener would otherwise end the process. */
  protected listen<Arguments extends unknown[]>(event: string, listener: (...values: Arguments) => void): void {
    this.stream.on(event, (...values) => this.guarded(listener, values as Arguments));
  }

  protected guarded<Arguments extends unknown[]>(action: (...values: Arguments) => void, values: Arguments): void {
    clock.update();
    try {
      action(...values);
    } catch (error) {
      this.onException(error);
    }
  }

  sendBody(bytes: Buffer, start: number, end: number): void {
    if (!this.stream.writable) return;
    const copy = Buffer.allocUnsafe(end - start);
    bytes.copy(copy, 0, start, end);
    if (this.stream.write(copy) || this.isBlocked) return;
    this.isBlocked = true;
    const report = (): void => this.guarded(() => this.isBlocked && this.onBlocked(), []);
    const resume = (): void => {
      this.isBlocked = false;
      this.onDrain();
    };
    process.nextTick(report);
    this.stream.once("drain", () => this.guarded(resume, []));
  }

  pause(): void {
    this.stream.pause();
  }

  resume(): void {
    this.stream.resume();
  }

  // A stream shares its link, so nothing can be relayed into it or out of it.

  beginRelay(): null {
    return null;
  }

  endRelay(): void {}

  relayProgress(): null {
    return null;
  }
}

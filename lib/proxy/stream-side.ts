import type { Stream } from "../protocols/streams/stream.js";

/** What the sides of the multiplexed protocols share: a stream on which bodies come and go. */
export abstract class StreamSide {
  protected abstract readonly stream: Stream;

  sendBody(bytes: Buffer, start: number, end: number): void {
    this.stream.write(bytes, start, end);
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

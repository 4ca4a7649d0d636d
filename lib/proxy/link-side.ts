import { BodyWriter } from "../protocols/http1/body-writer.js";
import type { Parser } from "../protocols/http1/parser.js";
import type { Link, RelayProgress } from "../transport/transport.js";

/** Less than this is read and written in one step anyway. */
const RELAY_FROM = 32 * 1024;

/** What HTTP/1.1's downstream and upstream share: a link of their own, on which bodies come and go or are relayed. */
export abstract class LinkSide {
  protected abstract readonly parser: Parser;
  protected link: Link;
  protected writer: BodyWriter;
  protected isBlocked = false;
  private isPaused = false;
  private isRelaying = false;

  constructor(link: Link) {
    this.link = link;
    this.writer = new BodyWriter(link);
  }

  sendBody(bytes: Buffer, start: number, end: number): void {
    this.writer.write(bytes, start, end);
  }

  beginRelay(count: number): Link {
    this.writer.beginRelay(count);
    return this.link;
  }

  endRelay(moved: number): void {
    this.writer.endRelay(moved);
  }

  pause(): void {
    if (!this.isPaused) this.link.pause();
    this.isPaused = true;
  }

  resume(): void {
    if (this.isPaused) this.link.resume();
    this.isPaused = false;
  }

  relayProgress(): RelayProgress | null {
    return this.isRelaying ? this.link.relayProgress() : null;
  }

  /** Asks the other side for a link that will take `count` bytes. */
  protected abstract relaySink(count: number): Link | null;

  /** Leaves a long stretch of body to the transport. Call it at the end of `onData`. */
  protected relayIfLong(): void {
    const count = this.parser.bodyAhead;
    const sink = count < RELAY_FROM ? null : this.relaySink(count);
    if (sink === null) return;
    this.isRelaying = true;
    this.link.relay(sink, count);
  }

  protected noteRelayed(moved: number): void {
    this.isRelaying = false;
    this.parser.skip(moved);
  }
}

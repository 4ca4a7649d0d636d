import { clock } from "../../base/clock.js";

/** What a stream may send ahead of its reader at first, which is also what a paused stream then holds in memory. */
export const STREAM_WINDOW = 256 * 1024;
const WIDEST_WINDOW = 8 * 1024 * 1024;
/** By how much the windows of one connection may grow in all. */
export const WINDOW_BUDGET = 16 * 1024 * 1024;
/** Large, since each step takes a round trip. */
const GROWTH = 32;
/** A peer that sends this part of its window in one round trip will soon be waiting for more. */
const BUSY_SHARE = 1 / 5;
/** 256 MB a second, which a near peer reaches with the first window. */
const AMPLE_BYTES_PER_MS = 256 * 1024;

export interface WindowSource {
  /** In milliseconds. */
  readonly roundTrip: number;
  windowBudget: number;
}

/** A stream's window for receiving. It grows while the reader keeps up and the round trip is what holds the peer back. */
export class ReceiveWindow {
  /** What the peer may still send. */
  left = STREAM_WINDOW;
  private size = STREAM_WINDOW;
  /** Read, and not yet given back. */
  private consumed = 0;
  private roundBeganAt = clock.now;
  private consumedInRound = 0;

  constructor(private readonly source: WindowSource) {}

  /** Returns by how much the peer is to be told that the window has opened, or 0. */
  consume(count: number): number {
    this.consumed += count;
    const growth = this.grow(count);
    if (growth === 0 && this.consumed < this.size / 2) return 0;
    const increment = this.consumed + growth;
    this.consumed = 0;
    this.left += increment;
    return increment;
  }

  private grow(count: number): number {
    const { source, size } = this;
    if (clock.now - this.roundBeganAt > source.roundTrip) {
      this.roundBeganAt = clock.now;
      this.consumedInRound = 0;
    }
    if ((this.consumedInRound += count) < size * BUSY_SHARE) return 0;
    const ample = Math.floor(source.roundTrip) * AMPLE_BYTES_PER_MS;
    this.size = Math.max(size, Math.min(size * GROWTH, size + source.windowBudget, ample, WIDEST_WINDOW));
    source.windowBudget -= this.size - size;
    return this.size - size;
  }

  /** Its stream has closed. */
  release(): void {
    this.source.windowBudget += this.size - STREAM_WINDOW;
  }
}

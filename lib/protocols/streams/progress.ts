import { clock } from "../../base/clock.js";

/** A peer that opens its window by less is only holding on to a response. */
const STEP = 4 * 1024;

/** When a peer last took a fair amount of bytes. Time in which none waited for it is left out. */
export class Progress {
  at = clock.now;
  /** When it last took any. */
  lastByteAt = clock.now;
  private taken = 0;
  private idleSince = clock.now;

  add(count: number): void {
    this.lastByteAt = clock.now;
    if ((this.taken += count) < STEP) return;
    this.taken = 0;
    this.at = this.idleSince = clock.now;
  }

  onCaughtUp(): void {
    this.idleSince = clock.now;
  }

  onFallenBehind(): void {
    this.at += clock.now - this.idleSince;
  }
}

import { clock } from "../../base/clock.js";

/** A peer that opens its window by less is only holding on to a response. */
const STEP = 4 * 1024;

/** When a peer last took a fair amount of the bytes that waited for it. */
export class Progress {
  at = clock.now;
  private taken = 0;

  add(count: number): void {
    if ((this.taken += count) < STEP) return;
    this.taken = 0;
    this.at = clock.now;
  }
}

import { TICK_MS } from "../../base/ticks.js";

const TICKS_A_PERIOD = 30_000 / TICK_MS;

/** How late the worker's tick comes. Node's own monitor has a timer of its own, which would wake an idle worker. */
export class LoopDelay {
  private lastTick = Infinity;
  private ticks = 0;
  private worstNow = 0;
  private worstBefore = 0;

  /** In milliseconds, over the last 30 to 60 s. */
  get worst(): number {
    return Math.max(this.worstNow, this.worstBefore);
  }

  onTick(now: number): void {
    if (++this.ticks % TICKS_A_PERIOD === 0) [this.worstBefore, this.worstNow] = [this.worstNow, 0];
    this.worstNow = Math.max(this.worstNow, now - this.lastTick - TICK_MS);
    this.lastTick = now;
  }
}

const PERIOD_MS = 30_000;

/** How late the worker's tick comes. Node's own monitor has a timer of its own, which would wake an idle worker. */
export class LoopDelay {
  private periodEnd = -Infinity;
  private worstNow = 0;
  private worstBefore = 0;

  /** In milliseconds, over the last 30 to 60 s. */
  get worst(): number {
    return Math.max(this.worstNow, this.worstBefore);
  }

  onTick(now: number, lateness: number): void {
    if (now >= this.periodEnd) [this.worstBefore, this.worstNow, this.periodEnd] = [this.worstNow, 0, now + PERIOD_MS];
    this.worstNow = Math.max(this.worstNow, lateness);
  }
}

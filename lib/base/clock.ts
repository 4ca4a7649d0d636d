import { performance } from "node:perf_hooks";

/** The time, read once for each batch of events and not by everything that needs it. */
class Clock {
  /** Monotonic milliseconds. */
  now = performance.now();
  private epoch = Date.now() - this.now;

  /** Whole milliseconds since 1970. */
  get wall(): number {
    return this.wallAt(this.now);
  }

  /** The same for an earlier value of `now`. */
  wallAt(time: number): number {
    return Math.floor(this.epoch + time);
  }

  update(): void {
    this.now = performance.now();
  }

  /** Also follows a change of the system's time. */
  synchronise(): void {
    this.update();
    this.epoch = Date.now() - this.now;
  }
}

export const clock = new Clock();

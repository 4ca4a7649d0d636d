import { clock } from "../../base/clock.js";
import { LimitError } from "./errors.js";

const REFILL_MS = 10_000;
/** How many full allowances work can save up, since acknowledgements come late and together. */
const MAX_SAVINGS = 10;

/** How many frames that do no work a peer may still send. It fills up with time, and work earns more. */
export class Allowance {
  private left: number;
  private refilledAt = clock.now;

  constructor(private readonly full: number) {
    this.left = full;
  }

  /** Throws once it has run out. */
  spend(frames: number): void {
    const refill = ((clock.now - this.refilledAt) / REFILL_MS) * this.full;
    this.refilledAt = clock.now;
    this.left = Math.max(this.left, Math.min(this.left + refill, this.full)) - frames;
    if (this.left < 0) throw new LimitError("limits.control_frames");
  }

  earn(frames: number): void {
    this.left = Math.min(this.left + frames, this.full * MAX_SAVINGS);
  }

  withoutEarning(work: () => void): void {
    const { left } = this;
    work();
    this.left = left;
  }
}

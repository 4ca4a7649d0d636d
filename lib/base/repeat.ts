import { monotonicNow } from "./monotonic.js";

/** How often a process with nothing to do looks for work. */
export const IDLE_PERIOD_MS = 1000;
/** A timer may fire this early, and must not then fire twice. */
const EARLY_MS = 2;

/** Waking costs more than most regular work, so the timers of all processes fire at multiples of their periods on one clock. */
export function untilMultipleOf(period: number): number {
  return period + EARLY_MS - ((monotonicNow() + EARLY_MS) % period);
}

/** Runs `action` at least once in each `period()` milliseconds, until the result is called. */
export function repeat(period: () => number, action: () => void): () => void {
  let timer: NodeJS.Timeout | null;
  function schedule(): void {
    timer = setTimeout(run, untilMultipleOf(period())).unref();
  }
  function run(): void {
    action();
    if (timer) schedule();
  }
  schedule();
  return () => {
    clearTimeout(timer ?? undefined);
    timer = null;
  };
}

/** Options for Node that make a child leave signals to the keeper. */
export const CHILD_NODE_FLAGS = [
  `--import=${new URL("child-signals.js", import.meta.url).href}`,
  ...(process.allowedNodeEnvironmentFlags.has("--disable-sigusr1") ? ["--disable-sigusr1"] : []),
];

export function describeExit(code: number | null, signal: string | null): string {
  return signal ? `was killed by ${signal}` : `exited with status ${code}`;
}

const STEADY_MS = 10_000;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 10_000;

/** Paces the replacement of one process: at once after a lone death, ever more slowly in a crash loop. */
export class Backoff {
  private pause = 0;

  /** How long to wait before replacing a process that served for `servedMs`. */
  next(servedMs: number): number {
    const pause = servedMs >= STEADY_MS ? 0 : this.pause;
    this.pause = Math.min(Math.max(pause * 2, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
    return pause;
  }
}

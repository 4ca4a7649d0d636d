import { bundlePath } from "../../base/bundles.js";

/** The last message of a child that is about to die of an exception. */
export interface Crash {
  type: "crashed";
  cause: string;
}

/** Loaded ahead of a child's own code. A keeper looks for it by this name in every later release. */
export const CHILD_PRELUDE = new URL("../../ipc/child-signals.js", import.meta.url);

/** Options for Node that make a child leave signals to the keeper. `prelude` is that of the child's release. */
export function childNodeFlags(prelude?: URL): string[] {
  return [
    prelude ? `--import=${prelude.href}` : `--require=${bundlePath("child-signals")}`,
    ...(process.allowedNodeEnvironmentFlags.has("--disable-sigusr1") ? ["--disable-sigusr1"] : []),
  ];
}

export function describeExit(code: number | null, signal: string | null, crash?: Crash): string {
  if (signal) return `was killed by ${signal}`;
  return `exited with status ${code}${crash ? ` (${crash.cause})` : ""}`;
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

import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError, messageOf } from "../base/errors.js";
import { formatDuration } from "../config/units.js";
import type { PortProbe } from "./probe.js";

export const POLL_MS = 25;
/** A stack that answers once and dies is not healthy. */
const STEADY_MS = 300;

export async function awaitHealth(healthTimeout: number, probe: PortProbe, signal?: AbortSignal): Promise<void> {
  let healthySince = Infinity;
  const check = async (): Promise<string | null> => {
    signal?.throwIfAborted();
    const { trouble } = await probe();
    const now = performance.now();
    healthySince = trouble === null ? Math.min(healthySince, now) : Infinity;
    return trouble ?? (now - healthySince >= STEADY_MS ? null : "the port's health comes and goes");
  };
  await until(healthTimeout + STEADY_MS, check, healthTimeout);
}

/**
 * Waits until `check` finds no trouble, or throws the last that it found. A check that sees progress calls `restart`,
 * and the limit counts from then.
 */
export async function until(
  limit: number,
  check: (restart: () => void) => Promise<string | null>,
  statedLimit = limit,
): Promise<void> {
  let deadline = 0;
  const restart = (): void => void (deadline = performance.now() + limit);
  for (restart(); ; await sleep(POLL_MS)) {
    const trouble = await check(restart);
    if (trouble === null) return;
    if (performance.now() >= deadline) throw new OperatorError(`after ${formatDuration(statedLimit)}, ${trouble}`);
  }
}

export function errorOf(work: Promise<void>): Promise<string | null> {
  return work.then(
    () => null,
    (error: unknown) => messageOf(error).split("\n")[0],
  );
}

import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { repeat } from "../../base/repeat.js";
import { residentMemory } from "../../observe/usage.js";
import { releaseFreeMemory } from "../../transport/addon.js";

/** V8 judges the rate of allocation over this long. */
const PERIOD_MS = 5000;
/** A process that uses more of a core is left alone. */
const QUIET_SHARE = 0.1;
const WORTHWHILE_BYTES = 1024 * 1024;

type Collect = (options?: { type: "minor" }) => void;
let collector: Collect | undefined;

/**
 * Gives the system back the memory of what has just been dropped. An idle process may not collect its garbage for a long
 * time, and glibc keeps what is freed. It stops the process for some milliseconds.
 */
export function releaseMemory(): void {
  // Buffers are freed in the background, and a second collection waits for that.
  collectGarbage();
  collectGarbage();
  releaseFreeMemory();
}

/** Makes this process give back, whenever it is quiet, the memory that its start or a burst of work has left unused. */
export function releaseMemoryWhenQuiet(): void {
  let cpuBefore = 0;
  let trimmedSize = 0;
  function release(): void {
    const { user, system } = process.cpuUsage();
    const cpuMs = (user + system) / 1000;
    const isQuiet = cpuMs - cpuBefore < PERIOD_MS * QUIET_SHARE;
    cpuBefore = cpuMs;
    if (!isQuiet) return;
    shrinkYoungGeneration();
    if (Math.abs((residentMemory() ?? 0) - trimmedSize) < WORTHWHILE_BYTES) return;
    releaseFreeMemory();
    trimmedSize = residentMemory() ?? 0;
  }
  repeat(() => PERIOD_MS, release);
}

/**
 * V8 shrinks it only in a collection that finds allocation slow, and an idle process has none. A full collection would
 * also discard compiled code.
 */
function shrinkYoungGeneration(): void {
  const young = getHeapSpaceStatistics().find(({ space_name: name }) => name === "new_space");
  if (young && young.physical_space_size > WORTHWHILE_BYTES) collectGarbage({ type: "minor" });
}

function collectGarbage(...options: Parameters<Collect>): void {
  if (!collector) {
    // The function is only in contexts that are made while the flag is set.
    setFlagsFromString("--expose-gc");
    collector = runInNewContext("gc") as Collect;
  }
  collector(...options);
}

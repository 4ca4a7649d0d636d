import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { loadAddon, probeAddon } from "../../transport/addon.js";

/**
 * Gives the system back the memory of what has just been dropped. An idle process may not collect its garbage for a long
 * time, and glibc keeps what is freed. It stops the process for some milliseconds.
 */
export function releaseMemory(): void {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc") as () => void;
  // Buffers are freed in the background, and a second collection waits for that.
  collect();
  collect();
  if (probeAddon().ok) loadAddon().releaseFreeMemory();
}

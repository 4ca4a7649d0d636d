import { reportProgress } from "../../../base/progress.js";
import type { Workers } from "./workers.js";

/**
 * Reports progress whenever the workers hold fewer connections, or tunnels, than at any time since this call. Returns a
 * function that stops that.
 */
export function reportEmptying(workers: Workers, step: string, what: "connections" | "tunnels"): () => void {
  const count = (): number => workers.serving.reduce((sum, worker) => sum + worker[what], 0);
  const total = count();
  let fewest = total;
  workers.reportListeners.push(() => {
    if (count() >= fewest) return;
    fewest = count();
    reportProgress(step, total - fewest, total);
  });
  return () => (fewest = 0);
}

import { monotonicNow } from "../../base/monotonic.js";
import { OrphanFiles } from "../ipc/orphan-files.js";
import { countRequests } from "./open-requests.js";
import type { Worker } from "./worker.js";

const POLL_MS = 200;

/** For a worker whose master has gone: drains the targets that later deploys retire, and says what is left on them. */
export function followOrphanOrders(worker: Worker, stateDir: string): void {
  const files = new OrphanFiles(stateDir);
  let known: Record<string, number> = {};
  let written = "{}";
  setInterval(() => {
    const counts: Record<string, number> = {};
    for (const { id, route, address, endsAt } of files.read(process.pid, "orders") ?? []) {
      const over = Math.max(endsAt - monotonicNow(), 0);
      if (!(id in known)) worker.tunnelManager.applyOrder({ type: "dismiss", route, address, over });
      counts[id] = countRequests(worker, route, address) + worker.counters.tunnels.webSocketsAt(route, address);
    }
    known = counts;
    const text = JSON.stringify(counts);
    if (text !== written && files.write(process.pid, "counts", counts)) written = text;
  }, POLL_MS).unref();
}

import { randomUUID } from "node:crypto";
import { monotonicNow } from "../../../base/monotonic.js";
import { OrphanFiles, type OrphanOrder } from "../../ipc/orphan-files.js";
import type { MasterParts } from "../parts.js";

/** A retiring worker keeps an idle connection this long, and routes its next request by the table that it had. */
const IDLE_CONNECTION_MS = 10_000;
const MARGIN_MS = 2000;

/** `isGivenUp`: one of them has not answered, as a worker of an earlier release never does. */
type OrphanLoad = { open: number; isKnown: boolean; isGivenUp: boolean };
type Run = { id: string; endsAt: number; orders: OrphanOrder[] };

/** The workers of a master that died. One that holds a WebSocket which cannot move may stay for an hour. */
export class Orphans {
  private readonly reporting = new Set<number>();
  /** When the last of this master's workers first reported. The orphans retire about then. */
  private servingSince = monotonicNow();
  /** By route, the latest. */
  private readonly runs = new Map<string, Run>();
  /** Those that have the latest orders. */
  private readonly told = new Set<number>();
  private readonly files: OrphanFiles;

  constructor(private readonly parts: MasterParts) {
    const { masterState, workers } = parts;
    this.files = new OrphanFiles(parts.settings().stateDir);
    this.files.removeWhere((pid) => !isAlive(pid));
    workers.reportListeners.push((pid, report) => {
      if (!report) return void this.reporting.delete(pid);
      if (this.reporting.has(pid)) return;
      this.reporting.add(pid);
      this.servingSince = monotonicNow();
      if (masterState.workerPids?.includes(pid)) return;
      masterState.workerPids = [...(masterState.workerPids ?? []).filter(isAlive), pid];
      void parts.saveState();
    });
  }

  /** Has them drain the addresses that the run `runId` has retired, and tells what they have left there. */
  drain(route: string, runId: string, addresses: string[]): OrphanLoad {
    const pids = (this.parts.masterState.workerPids ?? []).filter((pid) => !this.reporting.has(pid) && isAlive(pid));
    if (pids.length === 0) this.runs.clear();
    if (pids.length === 0 || addresses.length === 0) return { open: 0, isKnown: true, isGivenUp: false };
    const { orders, endsAt } = this.order(pids, route, runId, addresses);
    const counts = pids.flatMap((pid) => {
      const byId = this.files.read(pid, "counts");
      return orders.map(({ id }) => byId?.[id]);
    });
    const open = counts.reduce<number>((sum, count) => sum + (count ?? 0), 0);
    const isSilent = counts.includes(undefined);
    const isGivenUp = isSilent && monotonicNow() > endsAt + IDLE_CONNECTION_MS;
    // A count is some moments old, so one from just before the last idle connection's end does not do.
    const takeRequests = monotonicNow() < this.servingSince + IDLE_CONNECTION_MS + MARGIN_MS;
    return { open, isKnown: !takeRequests && (!isSilent || isGivenUp), isGivenUp };
  }

  private order(pids: number[], route: string, runId: string, addresses: string[]): Run {
    let run = this.runs.get(route);
    if (run?.id !== runId) {
      const endsAt = monotonicNow() + this.parts.settings().drainTimeout;
      const orders = addresses.map((address) => ({ id: randomUUID(), route, address, endsAt }));
      this.runs.set(route, (run = { id: runId, endsAt, orders }));
      this.told.clear();
    }
    for (const pid of pids.filter((pid) => !this.told.has(pid))) {
      const all = [...this.runs.values()].flatMap(({ orders }) => orders);
      if (this.files.write(pid, "orders", all)) this.told.add(pid);
    }
    return run;
  }
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

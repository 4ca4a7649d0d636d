import type { BackendLoads } from "../../ipc/worker-messages.js";

export interface WorkerLoad {
  connections: number;
  /** It is listening, is not full, and has been heard from lately. */
  eligible: boolean;
}

export interface AcceptShare {
  ceiling: number | null;
  alwaysAccepts: boolean;
}

const LEAD_FACTOR = 1.1;
const LEAD_CONNECTIONS = 32;
/** Ceilings move in steps, so that one connection more or less causes no message. */
const STEP = 8;

/** Each worker's share of new connections: none may get far ahead of the least loaded one that can take them. */
export function acceptShares(workers: WorkerLoad[]): AcceptShare[] {
  const eligible = workers.filter((worker) => worker.eligible);
  if (eligible.length === 0) return workers.map(() => ({ ceiling: null, alwaysAccepts: true }));
  const least = eligible.reduce((a, b) => (b.connections < a.connections ? b : a));
  const ceiling = Math.floor((least.connections * LEAD_FACTOR + LEAD_CONNECTIONS) / STEP) * STEP;
  return workers.map((worker) => ({
    ceiling: worker === least && eligible.length === 1 ? null : ceiling,
    alwaysAccepts: worker === least,
  }));
}

/** Requests that await each backend, by worker. */
export class Loads<Worker> {
  private readonly own = new Map<Worker, Map<string, number>>();
  private readonly totals = new Map<string, number>();

  /** Takes a worker's report, and returns the addresses whose load it changed. */
  update(worker: Worker, loads: BackendLoads): string[] {
    const own = this.own.get(worker) ?? new Map<string, number>();
    this.own.set(worker, own);
    return loads.flatMap(([address, waiting]) => {
      const step = waiting - (own.get(address) ?? 0);
      if (step === 0) return [];
      setCount(own, address, waiting);
      setCount(this.totals, address, (this.totals.get(address) ?? 0) + step);
      return address;
    });
  }

  /** Returns the addresses whose load that changed. */
  forget(worker: Worker): string[] {
    const zeros = Array.from(this.own.get(worker)?.keys() ?? [], (address): [string, number] => [address, 0]);
    const changed = this.update(worker, zeros);
    this.own.delete(worker);
    return changed;
  }

  /** The sums over all workers but this one. */
  elsewhere(worker: Worker, addresses: Iterable<string> = this.totals.keys()): BackendLoads {
    const own = this.own.get(worker);
    return Array.from(addresses, (address) => [address, (this.totals.get(address) ?? 0) - (own?.get(address) ?? 0)]);
  }
}

function setCount(counts: Map<string, number>, address: string, count: number): void {
  if (count === 0) counts.delete(address);
  else counts.set(address, count);
}

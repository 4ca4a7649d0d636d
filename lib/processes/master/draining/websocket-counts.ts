import { endpointKey, type WebSocketCount, type WebSocketDeltas } from "../../ipc/tunnel-orders.js";
import type { Workers } from "../workers/workers.js";

/** One worker's WebSockets between a route and an address. */
export interface WorkerWebSockets {
  open: number;
  sticky: number;
}

/** Counts WebSockets over all workers, with the handshakes under way, and tells each worker of the others'. */
export class WebSocketCounts {
  /** Called when an endpoint gains its first WebSocket, and when it loses its last. */
  readonly listeners: ((key: string, hasAny: boolean) => void)[] = [];
  private readonly byEndpoint = new Map<string, Map<number, WorkerWebSockets>>();

  constructor(private readonly workers: Pick<Workers, "reportListeners" | "initialMessages" | "broadcast">) {
    workers.reportListeners.push((pid, report) => (report ? this.take(pid, report.webSockets) : this.forget(pid)));
    workers.initialMessages.push(() => {
      const steps: WebSocketDeltas = Array.from(this.byEndpoint.keys(), (key) => [key, this.openAt(key)]);
      return steps.length > 0 ? [{ type: "websockets", steps }] : [];
    });
  }

  /** By pid. */
  byWorkerAt(route: string, address: string): ReadonlyMap<number, WorkerWebSockets> {
    return this.byEndpoint.get(endpointKey(route, address)) ?? new Map();
  }

  openAt(key: string): number {
    let sum = 0;
    for (const { open } of this.byEndpoint.get(key)?.values() ?? []) sum += open;
    return sum;
  }

  private forget(pid: number): void {
    const held = [...this.byEndpoint].filter(([, byWorker]) => byWorker.has(pid));
    this.take(
      pid,
      held.map(([key]) => [key, 0, 0]),
    );
  }

  private take(pid: number, counts: WebSocketCount[]): void {
    const steps: WebSocketDeltas = [];
    for (const [key, open, sticky] of counts) {
      const byWorker = this.byEndpoint.get(key) ?? new Map<number, WorkerWebSockets>();
      const hadAny = byWorker.size > 0;
      const step = open - (byWorker.get(pid)?.open ?? 0);
      if (step !== 0) steps.push([key, step]);
      if (open > 0) byWorker.set(pid, { open, sticky });
      else byWorker.delete(pid);
      if (byWorker.size > 0 === hadAny) continue;
      if (hadAny) this.byEndpoint.delete(key);
      else this.byEndpoint.set(key, byWorker);
      for (const listener of this.listeners) listener(key, !hadAny);
    }
    if (steps.length > 0) this.workers.broadcast({ type: "websockets", steps }, pid);
  }
}

import { placeKey, type WebSocketCount, type WebSocketSteps } from "../../ipc/tunnel-orders.js";
import type { Workers } from "../workers/workers.js";

/** One worker's WebSockets between a route and an address. */
export interface Holding {
  open: number;
  sticky: number;
}

/** Counts WebSockets over all workers, with the handshakes under way, and tells each worker of the others'. */
export class WebSocketCensus {
  /** They hear when a route and an address gain their first WebSocket, and when they lose their last. */
  readonly listeners: ((key: string, hasAny: boolean) => void)[] = [];
  private readonly places = new Map<string, Map<number, Holding>>();

  constructor(private readonly workers: Pick<Workers, "reportListeners" | "briefings" | "broadcast">) {
    workers.reportListeners.push((pid, report) => (report ? this.take(pid, report.webSockets) : this.forget(pid)));
    workers.briefings.push(() => {
      const steps: WebSocketSteps = Array.from(this.places.keys(), (key) => [key, this.openAt(key)]);
      return steps.length > 0 ? [{ type: "websockets", steps }] : [];
    });
  }

  /** By pid. */
  holdingsAt(route: string, address: string): ReadonlyMap<number, Holding> {
    return this.places.get(placeKey(route, address)) ?? new Map();
  }

  openAt(key: string): number {
    let sum = 0;
    for (const { open } of this.places.get(key)?.values() ?? []) sum += open;
    return sum;
  }

  private forget(pid: number): void {
    const held = [...this.places].filter(([, holdings]) => holdings.has(pid));
    this.take(
      pid,
      held.map(([key]) => [key, 0, 0]),
    );
  }

  private take(pid: number, counts: WebSocketCount[] = []): void {
    const steps: WebSocketSteps = [];
    for (const [key, open, sticky] of counts) {
      const holdings = this.places.get(key) ?? new Map<number, Holding>();
      const hadAny = holdings.size > 0;
      const step = open - (holdings.get(pid)?.open ?? 0);
      if (step !== 0) steps.push([key, step]);
      if (open > 0) holdings.set(pid, { open, sticky });
      else holdings.delete(pid);
      if (holdings.size > 0 === hadAny) continue;
      if (hadAny) this.places.delete(key);
      else this.places.set(key, holdings);
      for (const listener of this.listeners) listener(key, !hadAny);
    }
    if (steps.length > 0) this.workers.broadcast({ type: "websockets", steps }, pid);
  }
}

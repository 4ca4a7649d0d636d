import { endpointKey, splitEndpointKey, type WebSocketCount, type WebSocketDeltas } from "../ipc/tunnel-orders.js";
import type { TunnelCounters } from "../../observe/tunnel-counters.js";
import type { Endpoint } from "../../routing/backend.js";
import type { Route } from "../../routing/route.js";

/**
 * Handshakes are reported early, since all workers pick the same least-loaded endpoint until they see each other's
 * counts.
 */
const EARLY_REPORT_MS = 20;

interface EndpointLoad {
  readonly route: string;
  readonly address: string;
  handshakes: number;
  elsewhere: number;
}

/** How many WebSockets each endpoint of each route has, here and in the other workers. A handshake counts as one. */
export class WebSocketLoads {
  isAlone = false;
  /** By route and address, since a `endpointKey` would be built and hashed six times for each WebSocket. */
  private readonly loads = new Map<string, Map<string, EndpointLoad>>();
  private readonly changed = new Set<EndpointLoad>();
  private readonly reported = new Map<string, WebSocketCount>();
  private repeatsAll = false;
  private earlyReport: NodeJS.Timeout | undefined;

  constructor(
    private readonly tunnels: TunnelCounters,
    private readonly report: () => void,
  ) {
    tunnels.onWebSockets = (route, address) => this.changed.add(this.loadAt(route, address));
  }

  of({ key }: Route, { backend: { address } }: Endpoint): number {
    const load = this.loads.get(key)?.get(address);
    return this.tunnels.webSocketsAt(key, address) + (load ? load.handshakes + load.elsewhere : 0);
  }

  countHandshake(route: Route, { backend: { address } }: Endpoint, step: 1 | -1): void {
    const load = this.loadAt(route.key, address);
    load.handshakes += step;
    this.changed.add(load);
    if (step === -1 || this.isAlone || route.endpoints.length < 2) return;
    this.earlyReport ??= setTimeout(this.report, EARLY_REPORT_MS);
  }

  hear(steps: WebSocketDeltas): void {
    for (const [key, step] of steps) {
      const load = this.loadAt(...splitEndpointKey(key));
      load.elsewhere += step;
      if (!this.changed.has(load)) this.forgetIfEmpty(load);
    }
  }

  /** For a master that has not heard the earlier reports. */
  repeatAll(): void {
    this.repeatsAll = true;
  }

  /** Those that have changed since the last call. */
  take(): WebSocketCount[] {
    clearTimeout(this.earlyReport);
    this.earlyReport = undefined;
    const counts = new Map(this.repeatsAll ? this.reported : []);
    this.repeatsAll = false;
    for (const load of this.changed) {
      const { route, address, handshakes } = load;
      const key = endpointKey(route, address);
      const open = this.tunnels.webSocketsAt(route, address) + handshakes;
      const count: WebSocketCount = [key, open, this.tunnels.stickyAt(route, address)];
      if (open > 0) this.reported.set(key, count);
      if (open > 0 || this.reported.delete(key)) counts.set(key, count);
      this.forgetIfEmpty(load);
    }
    this.changed.clear();
    return [...counts.values()];
  }

  private loadAt(route: string, address: string): EndpointLoad {
    let byAddress = this.loads.get(route);
    if (!byAddress) this.loads.set(route, (byAddress = new Map<string, EndpointLoad>()));
    let load = byAddress.get(address);
    if (!load) byAddress.set(address, (load = { route, address, handshakes: 0, elsewhere: 0 }));
    return load;
  }

  private forgetIfEmpty({ route, address, handshakes, elsewhere }: EndpointLoad): void {
    if (handshakes !== 0 || elsewhere !== 0) return;
    const byAddress = this.loads.get(route);
    byAddress?.delete(address);
    if (byAddress?.size === 0) this.loads.delete(route);
  }
}

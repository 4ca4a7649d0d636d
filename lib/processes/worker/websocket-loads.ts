import { placeKey, splitPlaceKey, type WebSocketCount, type WebSocketSteps } from "../ipc/tunnel-orders.js";
import type { TunnelCounters } from "../../observe/tunnel-counters.js";
import type { Endpoint } from "../../routing/backend.js";
import type { Route } from "../../routing/route.js";

/** Until they hear of each other's choices, all workers fill the same gap. So these do not wait for the next report. */
const EARLY_REPORT_MS = 20;

interface Place {
  readonly route: string;
  readonly address: string;
  handshakes: number;
  elsewhere: number;
}

/** How many WebSockets each endpoint of each route has, here and in the other workers. A handshake counts as one. */
export class WebSocketLoads {
  isAlone = false;
  /** By route and address, since a `placeKey` would be built and hashed six times for each WebSocket. */
  private readonly places = new Map<string, Map<string, Place>>();
  private readonly changed = new Set<Place>();
  private readonly reported = new Map<string, WebSocketCount>();
  private repeatsAll = false;
  private earlyReport: NodeJS.Timeout | undefined;

  constructor(
    private readonly tunnels: TunnelCounters,
    private readonly report: () => void,
  ) {
    tunnels.onWebSockets = (route, address) => this.changed.add(this.placeAt(route, address));
  }

  of({ key }: Route, { backend: { address } }: Endpoint): number {
    const place = this.places.get(key)?.get(address);
    return this.tunnels.webSocketsAt(key, address) + (place ? place.handshakes + place.elsewhere : 0);
  }

  countHandshake(route: Route, { backend: { address } }: Endpoint, step: 1 | -1): void {
    const place = this.placeAt(route.key, address);
    place.handshakes += step;
    this.changed.add(place);
    if (step === -1 || this.isAlone || route.endpoints.length < 2) return;
    this.earlyReport ??= setTimeout(this.report, EARLY_REPORT_MS);
  }

  hear(steps: WebSocketSteps): void {
    for (const [key, step] of steps) {
      const place = this.placeAt(...splitPlaceKey(key));
      place.elsewhere += step;
      if (!this.changed.has(place)) this.forgetIfEmpty(place);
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
    for (const place of this.changed) {
      const { route, address, handshakes } = place;
      const key = placeKey(route, address);
      const open = this.tunnels.webSocketsAt(route, address) + handshakes;
      const count: WebSocketCount = [key, open, this.tunnels.stickyAt(route, address)];
      if (open > 0) this.reported.set(key, count);
      if (open > 0 || this.reported.delete(key)) counts.set(key, count);
      this.forgetIfEmpty(place);
    }
    this.changed.clear();
    return [...counts.values()];
  }

  private placeAt(route: string, address: string): Place {
    let byAddress = this.places.get(route);
    if (!byAddress) this.places.set(route, (byAddress = new Map<string, Place>()));
    let place = byAddress.get(address);
    if (!place) byAddress.set(address, (place = { route, address, handshakes: 0, elsewhere: 0 }));
    return place;
  }

  private forgetIfEmpty({ route, address, handshakes, elsewhere }: Place): void {
    if (handshakes !== 0 || elsewhere !== 0) return;
    const byAddress = this.places.get(route);
    byAddress?.delete(address);
    if (byAddress?.size === 0) this.places.delete(route);
  }
}

import type { Registry } from "../../../registry/registry.js";
import type { Binding } from "../../../registry/route.js";

export interface TableSize {
  routes: number;
  /** Pairs of a route and an endpoint. */
  pairs: number;
  addresses: number;
  /** The latest registration or heartbeat, by `performance.now()`. */
  renewedAt: number;
}

/** Above this many pairs the result is cached, so that counting takes at most a fiftieth of the master's time. */
const SMALL_TABLE = 10_000;
const COOLDOWN_FACTOR = 50;

/** Counts the route table on demand, so that registrations pay nothing for it. */
export class TableSizeCache {
  private size: TableSize = { routes: 0, pairs: 0, addresses: 0, renewedAt: performance.now() };
  private goodUntil = 0;

  constructor(private readonly registry: Pick<Registry, "routes">) {}

  take(): TableSize {
    const began = performance.now();
    if (began < this.goodUntil) return this.size;
    const addresses = new Set<string>();
    let { renewedAt } = this.size;
    let pairs = 0;
    for (const route of this.registry.routes.values()) {
      for (const primary of route.endpoints()) {
        pairs++;
        addresses.add(primary.registration.address);
        for (let binding: Binding | null = primary; binding; binding = binding.next)
          renewedAt = Math.max(renewedAt, binding.renewedAt);
      }
    }
    if (pairs > SMALL_TABLE) this.goodUntil = began + (performance.now() - began) * COOLDOWN_FACTOR;
    return (this.size = { routes: this.registry.routes.size, pairs, addresses: addresses.size, renewedAt });
  }
}

import type { Registry } from "../../../registry/registry.js";

export interface TableSize {
  routes: number;
  /** Pairs of a route and an endpoint. */
  pairs: number;
  addresses: number;
  /** The latest registration or heartbeat, by `performance.now()`. */
  renewedAt: number;
}

export function tableSize({ routes, renewedAt }: Registry): TableSize {
  return { routes: routes.size, pairs: routes.pairs, addresses: routes.addresses, renewedAt };
}

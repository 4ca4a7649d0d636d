import { type Binding, NO_OPTIONS, RouteRecord } from "./route.js";

/**
 * Every route that the master knows, by key. `get`, `has`, `size`, `keys` and `values` are for listings and counts, and
 * see only the routes that have endpoints, in the order in which they got their first.
 */
export class RouteMap {
  size = 0;
  private readonly routes = new Map<string, RouteRecord>();

  get(key: string): RouteRecord | undefined {
    const route = this.routes.get(key);
    return route?.empty ? undefined : route;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  *values(): Generator<RouteRecord> {
    for (const route of this.routes.values()) if (!route.empty) yield route;
  }

  keys(): string[] {
    return Array.from(this.values(), ({ key }) => key);
  }

  /** Those with no endpoints too. */
  all(): Iterable<RouteRecord> {
    return this.routes.values();
  }

  /** With or without endpoints. */
  find(key: string): RouteRecord | undefined {
    return this.routes.get(key);
  }

  findOrCreate(key: string): RouteRecord {
    let route = this.routes.get(key);
    if (!route) this.routes.set(key, (route = new RouteRecord(key)));
    return route;
  }

  /** The route is about to get its first endpoint. */
  fill(key: string): RouteRecord {
    const route = this.routes.get(key) ?? new RouteRecord(key);
    this.routes.delete(key);
    this.routes.set(key, route);
    this.size++;
    return route;
  }

  remove(binding: Binding): void {
    binding.route.remove(binding);
    if (binding.route.empty) this.size--;
  }

  /** Deletes the route if nothing is left to remember of it. */
  prune(route: RouteRecord): void {
    if (route.empty && route.downtime === null && route.overrides === NO_OPTIONS) this.routes.delete(route.key);
  }
}

import { splitKey } from "./route-key.js";
import type { Route } from "./route.js";

/** What is known of a host's routes that have a path. */
interface Prefixes {
  count: number;
  /** No longer prefix needs looking up, however long the request's path. */
  longest: number;
}

/** Routes by key. A lookup is a few hash probes, whatever their number. */
export class RouteIndex {
  private readonly routes = new Map<string, Route>();
  private readonly prefixes = new Map<string, Prefixes>();

  get size(): number {
    return this.routes.size;
  }

  get hasPaths(): boolean {
    return this.prefixes.size > 0;
  }

  get(key: string): Route | undefined {
    return this.routes.get(key);
  }

  /** The longest prefix of whole segments. An empty route matches only if none in another state does. */
  find(host: string, path: string): Route | null {
    let empty: Route | null = null;
    const prefixes = path.length > 1 ? this.prefixes.get(host) : undefined;
    if (prefixes !== undefined) {
      let end = path.length <= prefixes.longest ? path.length : path.lastIndexOf("/", prefixes.longest);
      for (; end > 0; end = path.lastIndexOf("/", end - 1)) {
        const route = this.routes.get(host + path.slice(0, end).toLowerCase());
        if (route === undefined) continue;
        if (route.state !== "empty") return route;
        empty ??= route;
      }
    }
    const root = this.routes.get(host);
    return root === undefined || (empty !== null && root.state === "empty") ? empty : root;
  }

  /** Adds it, or replaces the one with its key. */
  set(route: Route): void {
    const { size } = this.routes;
    if (this.routes.set(route.key, route).size === size) return;
    const [host, path] = splitKey(route.key);
    if (path === "") return;
    const { count, longest } = this.prefixes.get(host) ?? { count: 0, longest: 0 };
    this.prefixes.set(host, { count: count + 1, longest: Math.max(longest, path.length) });
  }

  delete(key: string): void {
    if (!this.routes.delete(key)) return;
    const [host, path] = splitKey(key);
    const prefixes = path === "" ? undefined : this.prefixes.get(host);
    if (prefixes && --prefixes.count === 0) this.prefixes.delete(host);
  }
}

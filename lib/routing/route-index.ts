import { ActiveRoutes } from "./active-routes.js";
import type { Backends } from "./backends.js";
import type { EndpointSpec, IdleState, RouteOptions } from "./changes.js";
import { MOST_PACKED_ENDPOINTS, PackedRoutes, RouteData } from "./packed-routes.js";
import { bitOf, PathLengths } from "./path-lengths.js";
import { MAX_KEY_LENGTH, splitKey } from "./route-key.js";
import type { Route } from "./route.js";

/**
 * Routes by key. A lookup is a few hash probes, whatever their number. Each route is either packed or active: a lookup
 * makes it active, a change leaves it as it is, and `sweep` packs it again.
 */
export class RouteIndex {
  size = 0;
  /** How many routes have a host that begins with `*`, by the length of that host. */
  private readonly wildcards = new Uint32Array(MAX_KEY_LENGTH + 1);
  private readonly active: ActiveRoutes;
  private readonly packed = new PackedRoutes();
  private readonly paths = new PathLengths();

  constructor(backends: Backends) {
    this.active = new ActiveRoutes(backends);
  }

  get activeSize(): number {
    return this.active.size;
  }

  get hasPaths(): boolean {
    return !this.paths.isEmpty;
  }

  hasWildcardOfLength(length: number): boolean {
    return this.wildcards[length] > 0;
  }

  /** The longest prefix of whole segments. An empty route matches only if none in another state does. */
  find(host: string, path: string): Route | null {
    if (path.length <= 1) return this.use(host);
    const recalled = this.paths.recall(host);
    const paths = recalled ?? this.paths.read(host);
    let best: Route | null = null;
    let end = path.length <= paths.longest ? path.length : path.lastIndexOf("/", paths.longest);
    for (; end > 0 && (best === null || best.state === "empty"); end = path.lastIndexOf("/", end - 1)) {
      if (paths.lengths & bitOf(end)) best = better(best, this.use(host + path.slice(0, end).toLowerCase()));
    }
    if (best === null || best.state === "empty") best = better(best, this.use(host));
    if (recalled === undefined && best !== null) this.paths.remember(splitKey(best.key)[0], paths);
    return best;
  }

  /** Returns the endpoint at the same address that it replaces, if there was one. */
  put(key: string, spec: EndpointSpec): EndpointSpec | null {
    const route = this.active.get(key);
    if (route) return this.active.put(route, spec);
    const data = this.packed.edit(key) ?? this.create(key);
    const former = data.put(spec);
    if (data.endpoints.length > MOST_PACKED_ENDPOINTS) this.activate(key);
    return former;
  }

  /** Returns whether it was there. */
  remove(key: string, address: string): boolean {
    const route = this.active.get(key);
    return route ? this.active.remove(route, address) : (this.packed.edit(key)?.remove(address) ?? false);
  }

  setOptions(key: string, options: RouteOptions): void {
    const route = this.active.get(key);
    if (route) return this.active.setOptions(route, options);
    const data = this.packed.edit(key);
    if (data) data.options = options;
  }

  setState(key: string, state: IdleState | "gone"): void {
    const route = this.active.get(key);
    const data = route ? null : this.packed.edit(key);
    if ((route ?? data)?.state === "serving") return;
    if (state !== "gone") {
      if (route) this.active.setState(route, state);
      else (data ?? this.create(key)).state = state;
    } else if (route ?? data) {
      if (route) this.active.take(route);
      else this.packed.delete(key);
      this.count(key, -1);
    }
  }

  /** Packs the routes that have not been used since the last sweep. It yields after each that it looks at. */
  *sweep(): Generator<void, void> {
    this.paths.forgetRecent();
    for (const route of this.active.values()) {
      if (route.isUsed) route.isUsed = false;
      else if (mayBePacked(route)) this.packed.add(route.key, this.active.take(route));
      yield;
    }
  }

  clear(): void {
    for (const part of [this.active, this.packed, this.paths]) part.clear();
    this.wildcards.fill(0);
    this.size = 0;
  }

  private use(key: string): Route | null {
    const route = this.active.get(key);
    if (route === undefined) return this.activate(key);
    route.isUsed = true;
    return route;
  }

  private activate(key: string): Route | null {
    const data = this.packed.take(key);
    return data && this.active.add(copyOf(key), data);
  }

  private create(key: string): RouteData {
    this.count(key, 1);
    return this.packed.add(key, new RouteData("empty", [], null));
  }

  private count(key: string, step: 1 | -1): void {
    this.size += step;
    if (key.startsWith("*")) this.wildcards[splitKey(key)[0].length] += step;
    this.paths.count(key, step);
  }
}

function better(longer: Route | null, shorter: Route | null): Route | null {
  return longer === null || (shorter !== null && shorter.state !== "empty") ? shorter : longer;
}

/** A key that was cut from a request would keep that request's whole head in memory. */
function copyOf(key: string): string {
  return Buffer.from(key).toString();
}

function mayBePacked({ endpoints }: Route): boolean {
  return endpoints.length <= MOST_PACKED_ENDPOINTS && endpoints.every(({ logins }) => logins === 0);
}

import { Backend, Endpoint } from "./backend.js";
import { formatAddress, type EndpointSpec, type TableChange } from "./changes.js";
import { readingsOf } from "./dot-segments.js";
import { hostKey } from "./route-key.js";
import { Route } from "./route.js";

/** What is known of a host's routes that have a path. */
interface Prefixes {
  count: number;
  /** No longer prefix needs looking up, however long the request's path. */
  longest: number;
}

/** A name that DNS could hold has no more. It bounds the wildcards tried for one request. */
const LONGEST_WILDCARD = 255;

/** A worker's routes. A lookup is a few hash probes, whatever their number. */
export class RouteTable {
  private readonly routes = new Map<string, Route>();
  private readonly prefixes = new Map<string, Prefixes>();
  private readonly backends = new Map<string, Backend>();
  private readonly names = new Map<string, { ips: readonly string[]; backends: Set<Backend> }>();

  get size(): number {
    return this.routes.size;
  }

  backendAt(address: string): Backend | undefined {
    return this.backends.get(address);
  }

  /** "ambiguous" if the target has dot segments that lead to another route than its plain text does. */
  match(authority: string, target: string): Route | null | "ambiguous" {
    const host = hostKey(authority);
    if (this.prefixes.size === 0) return this.find(host, "");
    const query = target.indexOf("?");
    const path = query === -1 ? target : target.slice(0, query);
    const route = this.find(host, path);
    for (const reading of readingsOf(path)) if (this.find(host, reading) !== route) return "ambiguous";
    return route;
  }

  /** The exact host first, then wildcards from the nearest. */
  private find(host: string, path: string): Route | null {
    let route = this.findOnHost(host, path);
    let dot = Math.max(0, host.length - LONGEST_WILDCARD);
    while (route === null && (dot = host.indexOf(".", dot + 1)) !== -1) {
      route = this.findOnHost(`*${host.slice(dot)}`, path);
    }
    return route;
  }

  /** The longest prefix of whole segments. */
  private findOnHost(host: string, path: string): Route | null {
    const prefixes = path.length > 1 ? this.prefixes.get(host) : undefined;
    if (prefixes !== undefined) {
      let end = path.length <= prefixes.longest ? path.length : path.lastIndexOf("/", prefixes.longest);
      for (; end > 0; end = path.lastIndexOf("/", end - 1)) {
        const route = this.routes.get(host + path.slice(0, end).toLowerCase());
        if (route !== undefined) return route;
      }
    }
    return this.routes.get(host) ?? null;
  }

  apply(change: TableChange): void {
    switch (change.op) {
      case "put":
        return this.put(change.routes, change.endpoint);
      case "remove":
        return change.routes.forEach((key) => this.remove(key, change.address));
      case "options": {
        const route = this.routes.get(change.route);
        if (route) route.options = change.options;
        return;
      }
      case "resolve":
        return this.resolve(change.name, change.addresses);
    }
  }

  private put(keys: string[], spec: EndpointSpec): void {
    if (keys.length === 0) return;
    const backend = this.backends.get(formatAddress(spec.host, spec.port)) ?? this.addBackend(spec);
    const endpoint = new Endpoint(spec, backend);
    // A fresh registration may well be a fresh process on that port.
    backend.restsUntil = 0;
    for (const key of keys) {
      const route = this.routes.get(key);
      const index = route && backend.uses > 0 ? route.endpoints.findIndex((old) => old.backend === backend) : -1;
      if (index === -1) backend.uses++;
      if (route) route.endpoints[index === -1 ? route.endpoints.length : index] = endpoint;
      else this.addRoute(new Route(key, [endpoint]));
    }
  }

  private remove(key: string, address: string): void {
    const route = this.routes.get(key);
    const backend = this.backends.get(address);
    const index = route?.endpoints.findIndex((endpoint) => endpoint.backend === backend) ?? -1;
    if (!route || !backend || index === -1) return;
    route.endpoints.splice(index, 1);
    if (route.endpoints.length === 0) this.removeRoute(key);
    if (--backend.uses === 0) this.removeBackend(backend);
  }

  private addRoute(route: Route): void {
    this.routes.set(route.key, route);
    const slash = route.key.indexOf("/");
    if (slash === -1) return;
    const host = route.key.slice(0, slash);
    const { count, longest } = this.prefixes.get(host) ?? { count: 0, longest: 0 };
    this.prefixes.set(host, { count: count + 1, longest: Math.max(longest, route.key.length - slash) });
  }

  private removeRoute(key: string): void {
    this.routes.delete(key);
    const host = key.split("/", 1)[0];
    const prefixes = host === key ? undefined : this.prefixes.get(host);
    if (prefixes && --prefixes.count === 0) this.prefixes.delete(host);
  }

  private addBackend({ host, port }: EndpointSpec): Backend {
    const backend = new Backend(host, port);
    this.backends.set(backend.address, backend);
    if (backend.isNamed) {
      const name = this.names.get(host) ?? { ips: [], backends: new Set() };
      this.names.set(host, name);
      name.backends.add(backend);
      backend.ips = name.ips;
    }
    return backend;
  }

  private removeBackend(backend: Backend): void {
    this.backends.delete(backend.address);
    const name = this.names.get(backend.host);
    name?.backends.delete(backend);
    if (name?.backends.size === 0 && name.ips.length === 0) this.names.delete(backend.host);
  }

  private resolve(name: string, ips: string[]): void {
    const backends = this.names.get(name)?.backends ?? new Set<Backend>();
    for (const backend of backends) Object.assign(backend, { ips, preferredIp: 0, restsUntil: 0 });
    if (backends.size === 0 && ips.length === 0) this.names.delete(name);
    else this.names.set(name, { ips, backends });
  }
}

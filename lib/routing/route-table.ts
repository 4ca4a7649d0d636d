import { Backend, Endpoint } from "./backend.js";
import { formatAddress, type EndpointSpec, type IdleState, type RouteOptions, type TableChange } from "./changes.js";
import { looseReadingsOf, readingsOf } from "./dot-segments.js";
import { RouteIndex } from "./route-index.js";
import { ANY_HOST, decodeUnreserved, hostKey, LONGEST_WILDCARD } from "./route-key.js";
import { Route } from "./route.js";
import { Service, serviceLocation } from "./service.js";

/** What a backend may skip, decode or take for a slash. */
const MAY_BE_RESPELT = /[;%\\]|\/\//;

/** A worker's routes, and the backends that they lead to. */
export class RouteTable {
  private readonly routes = new RouteIndex();
  private readonly backends = new Map<string, Backend>();
  private readonly names = new Map<string, { ips: readonly string[]; backends: Set<Backend> }>();

  private services = 0;

  /** The addresses that fail their health checks. */
  readonly down = new Set<string>();

  get size(): number {
    return this.routes.size;
  }

  backendAt(address: string): Backend | undefined {
    return this.backends.get(address);
  }

  /** "ambiguous" if the target has dot segments that lead to another route than its plain text does. */
  match(authority: string, target: string): Route | null | "ambiguous" {
    const host = hostKey(authority);
    if (!this.routes.hasPaths) return this.find(host, "");
    const query = target.indexOf("?");
    const path = decodeUnreserved(query === -1 ? target : target.slice(0, query));
    const route = this.find(host, path);
    for (const reading of readingsOf(path)) if (this.find(host, reading) !== route) return "ambiguous";
    return this.services > 0 && route !== null && this.evadesService(host, path, route) ? "ambiguous" : route;
  }

  /** `//admin` matches `/`, whose app may serve it as `/admin` and so past that route's service. */
  private evadesService(host: string, path: string, route: Route): boolean {
    if (!MAY_BE_RESPELT.test(path)) return false;
    return looseReadingsOf(path).some((reading) => {
      const other = this.find(host, reading);
      return other !== null && other.service !== null && other.prefixLength > route.prefixLength;
    });
  }

  /** The exact host first, then wildcards from the nearest, then the routes that catch all. */
  private find(host: string, path: string): Route | null {
    let route = this.routes.find(host, path);
    let dot = Math.max(0, host.length - LONGEST_WILDCARD);
    while (route === null && (dot = host.indexOf(".", dot + 1)) !== -1) {
      route = this.routes.find(`*${host.slice(dot)}`, path);
    }
    return route ?? this.routes.find(ANY_HOST, path);
  }

  apply(change: TableChange, arrivedAt = -Infinity): void {
    switch (change.op) {
      case "put":
        return this.put(change.routes, change.endpoint, arrivedAt);
      case "remove":
        return change.routes.forEach((key) => this.remove(key, change.address));
      case "options":
        return this.setOptions(this.routes.get(change.route), change.options);
      case "state":
        return this.setState(change.route, change.state);
      case "health":
        return void (change.isDown ? this.down.add(change.address) : this.down.delete(change.address));
      case "resolve":
        return this.resolve(change.name, change.addresses);
    }
  }

  private setState(key: string, state: IdleState | "gone"): void {
    const route = this.routes.get(key);
    if (route?.state === "serving") return;
    if (state !== "gone") return this.routes.set(new Route(key, [], state, route?.assigned));
    this.routes.delete(key);
    if (route?.assigned.service) this.releaseService(route.assigned.service);
  }

  private put(keys: string[], spec: EndpointSpec, arrivedAt: number): void {
    if (keys.length === 0) return;
    const backend = this.backendFor(spec);
    const endpoint = new Endpoint(spec, backend);
    // A fresh registration may well be a fresh process on that port.
    backend.restsUntil = 0;
    backend.refusingSince = null;
    for (const key of keys) {
      const route = this.routes.get(key);
      let former: Endpoint | null = null;
      if (route?.state === "serving") former = route.put(endpoint);
      else this.routes.set(new Route(key, [endpoint], "serving", route?.assigned));
      const isSuccessor = former !== null && former.spec.instanceId !== spec.instanceId;
      if (backend.uses === 0 || isSuccessor) backend.arrivedAt = arrivedAt;
      if (former === null) backend.uses++;
    }
  }

  private remove(key: string, address: string): void {
    const route = this.routes.get(key);
    const backend = this.backends.get(address);
    if (!route || !backend || !route.remove(backend)) return;
    this.release(backend);
    if (route.endpoints.length === 0) this.routes.set(new Route(key, [], "empty", route.assigned));
  }

  private setOptions(route: Route | undefined, options: RouteOptions): void {
    if (!route) return;
    const former = route.assigned.service;
    const url = options.routeServiceUrl ? new URL(options.routeServiceUrl) : null;
    const service = url && new Service(url, this.backendFor(serviceLocation(url)));
    route.assigned = service ? { ...options, service } : options;
    if (service) {
      service.backend.uses++;
      this.services++;
    }
    if (former) this.releaseService(former);
  }

  private releaseService({ backend }: Service): void {
    this.services--;
    this.release(backend);
  }

  private backendFor({ host, port }: EndpointSpec): Backend {
    return this.backends.get(formatAddress(host, port)) ?? this.addBackend(host, port);
  }

  private addBackend(host: string, port: number): Backend {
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

  private release(backend: Backend): void {
    if (--backend.uses > 0) return;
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

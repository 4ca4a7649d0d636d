import { Backend, Endpoint } from "./backend.js";
import { formatAddress, type EndpointSpec, type RouteOptions, type TableChange } from "./changes.js";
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
  /** Those that have lost their last endpoint, and are still known. */
  private readonly vacant = new RouteIndex();
  /** Those of them whose requests wait for the next. */
  private readonly awaited = new RouteIndex();
  /** Those with no endpoint whose requests no other route may take. */
  private readonly reserved = new RouteIndex();
  private readonly backends = new Map<string, Backend>();
  private readonly names = new Map<string, { ips: readonly string[]; backends: Set<Backend> }>();

  private services = 0;

  /** The addresses that fail their health checks. */
  readonly down = new Set<string>();

  get size(): number {
    return this.routes.size;
  }

  isAwaited(route: Route): boolean {
    return this.awaited.get(route.key) === route;
  }

  backendAt(address: string): Backend | undefined {
    return this.backends.get(address);
  }

  /**
   * A vacant or reserved route has no endpoints. "ambiguous" if the target has dot segments that lead to another route than its
   * plain text does.
   */
  match(authority: string, target: string): Route | null | "ambiguous" {
    const host = hostKey(authority);
    if (!this.routes.hasPaths && !this.vacant.hasPaths && !this.reserved.hasPaths) return this.find(host, "");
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
    let route = this.findOnHost(host, path);
    let dot = Math.max(0, host.length - LONGEST_WILDCARD);
    while (route === null && (dot = host.indexOf(".", dot + 1)) !== -1) {
      route = this.findOnHost(`*${host.slice(dot)}`, path);
    }
    return route ?? this.findOnHost(ANY_HOST, path);
  }

  private findOnHost(host: string, path: string): Route | null {
    const route = this.routes.find(host, path);
    if (this.vacant.size === 0 && this.reserved.size === 0) return route;
    // While an app is away, its requests must not go to another that has a shorter path.
    const nearest = longerOf(longerOf(route, this.awaited.find(host, path)), this.reserved.find(host, path));
    return nearest ?? this.vacant.find(host, path);
  }

  apply(change: TableChange, arrivedAt = -Infinity): void {
    switch (change.op) {
      case "put":
        return this.put(change.routes, change.endpoint, arrivedAt);
      case "remove":
        return change.routes.forEach((key) => this.remove(key, change.address));
      case "options":
        return this.setOptions(this.routes.get(change.route), change.options);
      case "vacancy":
        this.endVacancy(change.route);
        if (change.isVacant) this.beginVacancy(new Route(change.route, []), change.isAwaited === true);
        return;
      case "reservation":
        this.reserved.delete(change.route);
        if (change.isReserved) this.reserved.add(new Route(change.route, []));
        return;
      case "health":
        return void (change.isDown ? this.down.add(change.address) : this.down.delete(change.address));
      case "resolve":
        return this.resolve(change.name, change.addresses);
    }
  }

  private beginVacancy(route: Route, isAwaited: boolean): void {
    this.vacant.add(route);
    if (isAwaited) this.awaited.add(route);
  }

  private endVacancy(key: string): void {
    this.vacant.delete(key);
    this.awaited.delete(key);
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
      const former = route?.put(endpoint) ?? null;
      if (!route) this.routes.add(new Route(key, [endpoint]));
      const isSuccessor = former !== null && former.spec.instanceId !== spec.instanceId;
      if (backend.uses === 0 || isSuccessor) backend.arrivedAt = arrivedAt;
      if (former === null) backend.uses++;
      if (this.vacant.size > 0) this.endVacancy(key);
      if (this.reserved.size > 0) this.reserved.delete(key);
    }
  }

  private remove(key: string, address: string): void {
    const route = this.routes.get(key);
    const backend = this.backends.get(address);
    if (!route || !backend || !route.remove(backend)) return;
    this.release(backend);
    if (route.endpoints.length > 0) return;
    this.routes.delete(key);
    if (route.service) this.releaseService(route.service);
  }

  private setOptions(route: Route | undefined, options: RouteOptions): void {
    if (!route) return;
    const former = route.service;
    const url = options.routeServiceUrl ? new URL(options.routeServiceUrl) : null;
    route.options = options;
    route.service = url && new Service(url, this.backendFor(serviceLocation(url)));
    if (route.service) {
      route.service.backend.uses++;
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

function longerOf(first: Route | null, second: Route | null): Route | null {
  return second !== null && second.key.length > (first?.key.length ?? 0) ? second : first;
}

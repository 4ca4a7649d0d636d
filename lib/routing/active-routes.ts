import { Endpoint } from "./backend.js";
import type { Backends } from "./backends.js";
import type { EndpointSpec, IdleState, RouteOptions } from "./changes.js";
import { inOneShape, RouteData } from "./packed-routes.js";
import { type LoadedOptions, NO_OPTIONS, Route } from "./route.js";
import { Service, serviceLocation } from "./service.js";

/** The routes that are in use, as the objects that requests work with. */
export class ActiveRoutes {
  private readonly routes = new Map<string, Route>();

  constructor(private readonly backends: Backends) {}

  get size(): number {
    return this.routes.size;
  }

  get(key: string): Route | undefined {
    return this.routes.get(key);
  }

  values(): Iterable<Route> {
    return this.routes.values();
  }

  add(key: string, { state, endpoints, options }: RouteData): Route {
    const route = this.set(new Route(key, [], state, this.load(options)));
    for (const spec of endpoints) route.put(this.endpointOf(spec));
    return route;
  }

  /** Removes the route, and returns its data. */
  take({ key, state, endpoints, assigned }: Route): RouteData {
    const { service, ...options } = assigned;
    this.routes.delete(key);
    for (const { backend } of service ? [...endpoints, service] : endpoints) this.backends.release(backend);
    const specs = endpoints.map(({ spec }) => spec);
    return new RouteData(state, specs, assigned === NO_OPTIONS ? null : options);
  }

  /** Returns the endpoint at the same address that it replaces, if there was one. */
  put(route: Route, spec: EndpointSpec): EndpointSpec | null {
    const serving = route.state === "serving" ? route : this.set(new Route(route.key, [], "serving", route.assigned));
    const former = serving.put(this.endpointOf(spec));
    if (former === null) return null;
    this.backends.release(former.backend);
    return former.spec;
  }

  /** Returns whether it was there. */
  remove(route: Route, address: string): boolean {
    const backend = this.backends.at(address);
    if (!backend || !route.remove(backend)) return false;
    this.backends.release(backend);
    if (route.endpoints.length === 0) this.setState(route, "empty");
    return true;
  }

  setState({ key, assigned }: Route, state: IdleState): void {
    this.set(new Route(key, [], state, assigned));
  }

  setOptions(route: Route, options: RouteOptions): void {
    const former = route.assigned.service;
    route.assigned = this.load(options);
    if (former) this.backends.release(former.backend);
  }

  clear(): void {
    this.routes.clear();
  }

  private set(route: Route): Route {
    this.routes.set(route.key, route);
    route.isUsed = true;
    return route;
  }

  private endpointOf(spec: EndpointSpec): Endpoint {
    return new Endpoint(inOneShape(spec), this.backends.hold(spec.host, spec.port));
  }

  private load(options: RouteOptions | null): LoadedOptions {
    if (!options?.routeServiceUrl) return options ?? NO_OPTIONS;
    const url = new URL(options.routeServiceUrl);
    const { host, port } = serviceLocation(url);
    return { ...options, service: new Service(url, this.backends.hold(host, port)) };
  }
}

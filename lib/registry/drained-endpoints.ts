import { formatAddress, type TableChange } from "../routing/changes.js";
import type { Registry } from "./registry.js";

/** `instanceId` is that of the instance that was there when it was drained. */
export type DrainMark = [route: string, address: string, instanceId: string | null];

/**
 * The drained endpoints: the registry holds them, and workers are told that they are gone. A mark ends when its endpoint
 * leaves the route, or another instance takes its address.
 */
export class DrainedEndpoints {
  private readonly byRoute = new Map<string, Map<string, string | null>>();

  constructor(
    private readonly registry: Registry,
    /** To the workers. */
    private readonly send: (change: TableChange) => void,
  ) {}

  has(route: string, address: string): boolean {
    return this.byRoute.get(route)?.has(address) ?? false;
  }

  get marks(): DrainMark[] {
    return [...this.byRoute].flatMap(([route, marks]) => Array.from(marks, (mark): DrainMark => [route, ...mark]));
  }

  /** Undefined if the route has no such endpoint. */
  instanceAt(route: string, address: string): string | null | undefined {
    const binding = this.registry.routes.get(route)?.primary(address);
    return binding ? (binding.registration.endpoint.instanceId ?? null) : undefined;
  }

  hold(route: string, address: string): void {
    const instanceId = this.instanceAt(route, address);
    if (instanceId === undefined || this.has(route, address)) return;
    this.byRoute.set(route, (this.byRoute.get(route) ?? new Map<string, string | null>()).set(address, instanceId));
    this.send({ op: "remove", routes: [route], address });
    this.updateState(route);
  }

  release(route: string, address: string): void {
    const binding = this.registry.routes.get(route)?.primary(address);
    if (!binding || !this.unmark(route, address)) return;
    this.send({ op: "put", routes: [route], endpoint: binding.registration.endpoint });
    this.updateState(route);
  }

  /** Sends on what workers are to know of a change. */
  pass(change: TableChange): void {
    if (this.byRoute.size === 0 || (change.op !== "put" && change.op !== "remove")) return this.send(change);
    const marked = change.routes.filter((route) => this.byRoute.has(route));
    if (change.op === "remove") {
      this.send(change);
      for (const route of marked) if (!this.unmark(route, change.address)) this.updateState(route);
      return;
    }
    const { host, port, instanceId = null } = change.endpoint;
    const address = formatAddress(host, port);
    for (const route of marked) if (this.byRoute.get(route)?.get(address) !== instanceId) this.unmark(route, address);
    const routes = change.routes.filter((route) => !this.has(route, address));
    if (routes.length > 0) this.send({ ...change, routes });
    for (const route of marked) if (!this.has(route, address)) this.updateState(route);
  }

  private unmark(route: string, address: string): boolean {
    const marks = this.byRoute.get(route);
    if (!marks?.delete(address)) return false;
    if (marks.size === 0) this.byRoute.delete(route);
    return true;
  }

  /** A route is out of service while all of its endpoints are drained. */
  private updateState(key: string): void {
    const { routes, emptyRoutes } = this.registry;
    const route = routes.get(key);
    if (!route) return;
    if (route.size > (this.byRoute.get(key)?.size ?? 0)) emptyRoutes.onInService(route);
    else emptyRoutes.onOutOfService(route);
  }
}

import { formatAddress, type TableChange } from "../routing/changes.js";
import type { Registry } from "./registry.js";

/** `instanceId` is that of the instance that was there when it was drained. */
export type DrainMark = [route: string, address: string, instanceId: string | null];

export interface DrainedEndpointEvents {
  /** For the workers. */
  send(change: TableChange): void;
  /** To the workers, a route that the registry still holds has gained its first endpoint or lost its last. */
  route(key: string, isServed: boolean): void;
}

/**
 * The drained endpoints: the registry holds them, and workers are told that they are gone. A mark ends when its endpoint
 * leaves the route, or another instance takes its address.
 */
export class DrainedEndpoints {
  private readonly byRoute = new Map<string, Map<string, string | null>>();

  constructor(
    private readonly registry: Registry,
    private readonly events: DrainedEndpointEvents,
  ) {}

  has(route: string, address: string): boolean {
    return this.byRoute.get(route)?.has(address) ?? false;
  }

  get marks(): DrainMark[] {
    return [...this.byRoute].flatMap(([route, marks]) => Array.from(marks, (mark): DrainMark => [route, ...mark]));
  }

  /** Undefined if the route has no such endpoint. */
  instanceAt(route: string, address: string): string | null | undefined {
    const claim = this.registry.routes.get(route)?.leader(address);
    return claim ? (claim.registration.endpoint.instanceId ?? null) : undefined;
  }

  hold(route: string, address: string): void {
    const instanceId = this.instanceAt(route, address);
    if (instanceId === undefined || this.has(route, address)) return;
    this.byRoute.set(route, (this.byRoute.get(route) ?? new Map<string, string | null>()).set(address, instanceId));
    this.events.send({ op: "remove", routes: [route], address });
    this.vacateIfUnserved(route);
  }

  release(route: string, address: string): void {
    const claim = this.registry.routes.get(route)?.leader(address);
    if (!claim || !this.unmark(route, address)) return;
    this.events.send({ op: "put", routes: [route], endpoint: claim.registration.endpoint });
    this.reinstate(route);
  }

  /** Sends on what workers are to know of a change. */
  pass(change: TableChange): void {
    if (this.byRoute.size === 0 || (change.op !== "put" && change.op !== "remove")) return this.events.send(change);
    const marked = change.routes.filter((route) => this.byRoute.has(route));
    if (change.op === "remove") {
      this.events.send(change);
      for (const route of marked) if (!this.unmark(route, change.address)) this.vacateIfUnserved(route);
      return;
    }
    const { host, port, instanceId = null } = change.endpoint;
    const address = formatAddress(host, port);
    for (const route of marked) if (this.byRoute.get(route)?.get(address) !== instanceId) this.unmark(route, address);
    const routes = change.routes.filter((route) => !this.has(route, address));
    if (routes.length > 0) this.events.send({ ...change, routes });
    for (const route of marked) if (!this.has(route, address)) this.reinstate(route);
  }

  /** The changes that fill an empty table. */
  *table(): Generator<TableChange> {
    for (const change of this.registry.table()) {
      if (change.op !== "put" || !this.byRoute.has(change.routes[0])) yield change;
      else if (!this.has(change.routes[0], formatAddress(change.endpoint.host, change.endpoint.port))) {
        yield change;
        yield this.optionsOf(change.routes[0]);
      }
    }
  }

  private unmark(route: string, address: string): boolean {
    const marks = this.byRoute.get(route);
    if (!marks?.delete(address)) return false;
    if (marks.size === 0) this.byRoute.delete(route);
    return true;
  }

  private vacateIfUnserved(route: string): void {
    const served = (this.registry.routes.get(route)?.size ?? 0) - (this.byRoute.get(route)?.size ?? 0);
    if (served <= 0) this.events.route(route, false);
  }

  /** Workers forget a route's options with its last endpoint. */
  private reinstate(route: string): void {
    this.events.send(this.optionsOf(route));
    this.events.route(route, true);
  }

  private optionsOf(route: string): TableChange {
    return { op: "options", route, options: this.registry.routes.get(route)?.options ?? {} };
  }
}

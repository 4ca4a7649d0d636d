import { DecayingHistogram } from "../latency.js";
import { Column, type Counts, NONE } from "../counters.js";
import type { Rates } from "./protocol.js";
import type { IsError } from "./source.js";
import { rounded } from "./timeline.js";

const WINDOW_MS = 5000;
const IDLE: Rates = { requests: 0, errors: 0, latency: null };

class RouteSums {
  requests = 0;
  errors = 0;
  readonly latencies = new DecayingHistogram();
}

class Window {
  readonly routes = new Map<string, RouteSums>();
  /** By route, then address. */
  readonly endpoints = new Map<string, Map<string, RouteSums>>();

  constructor(readonly began: number) {}
}

/** The traffic of each route in the last 5 to 10 seconds. It is kept only while a dashboard is open. */
export class Activity {
  private current: Window;
  private previous: Window;
  private readonly detailedSince = new Map<string, number>();

  constructor(
    now: number,
    private readonly isError: IsError,
  ) {
    this.current = new Window(now);
    this.previous = new Window(now);
  }

  add({ routes, endpoints, causes, rows }: Counts): void {
    const { current } = this;
    const touched = routes.map((route) => entryOf(current.routes, route, () => new RouteSums()));
    for (let at = 0; at < rows.length; at += Column.Width) {
      const route = rows[at + Column.Route];
      if (route === NONE) continue;
      const hasFailed = this.isError(rows[at + Column.Status], causes[rows[at + Column.Cause]]);
      addRow(touched[route], rows, at, hasFailed);
      const endpoint = rows[at + Column.Endpoint];
      if (endpoint === NONE || !this.detailedSince.has(routes[route])) continue;
      const byAddress = entryOf(current.endpoints, routes[route], () => new Map<string, RouteSums>());
      const sums = entryOf(byAddress, endpoints[endpoint].address, () => new RouteSums());
      addRow(sums, rows, at, hasFailed);
    }
  }

  /** Counts the endpoints of these routes too, and of no others. */
  detail(routes: string[], now: number): void {
    for (const route of routes) entryOf(this.detailedSince, route, () => now);
    for (const route of this.detailedSince.keys()) {
      if (routes.includes(route)) continue;
      for (const byRoute of [this.detailedSince, this.current.endpoints, this.previous.endpoints])
        byRoute.delete(route);
    }
  }

  age(now: number): void {
    if (now - this.current.began < WINDOW_MS) return;
    this.previous = this.current;
    this.current = new Window(now);
  }

  ofRoute(route: string, now: number): Rates {
    return ratesOf(this.current.routes.get(route), this.previous.routes.get(route), now - this.previous.began);
  }

  ofEndpoint(route: string, address: string, now: number): Rates {
    const [current, previous] = [this.current, this.previous].map(({ endpoints }) =>
      endpoints.get(route)?.get(address),
    );
    return ratesOf(current, previous, now - Math.max(this.previous.began, this.detailedSince.get(route) ?? 0));
  }
}

function entryOf<V>(map: Map<string, V>, key: string, make: () => V): V {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}

function addRow(sums: RouteSums, rows: Float64Array, at: number, hasFailed: boolean): void {
  sums.requests += rows[at + Column.Requests];
  sums.latencies.add(rows[at + Column.Bucket], rows[at + Column.Requests]);
  if (hasFailed) sums.errors += rows[at + Column.Requests];
}

function ratesOf(a: RouteSums | undefined, b: RouteSums | undefined, ms: number): Rates {
  if (!a && !b) return IDLE;
  const sum = (field: "requests" | "errors"): number => (a?.[field] ?? 0) + (b?.[field] ?? 0);
  const latencies = new DecayingHistogram();
  for (const sums of [a, b]) if (sums) latencies.addAll(sums.latencies);
  const seconds = Math.max(ms / 1000, 1);
  return {
    requests: rounded(sum("requests") / seconds),
    errors: rounded(sum("errors") / seconds),
    latency: rounded(latencies.percentile(50)),
  };
}

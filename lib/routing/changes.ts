export type Balancing = "round-robin" | "least-connection";

/** What a worker knows of one app instance on one route. Every string is safe as a header value. */
export interface EndpointSpec {
  /** An IPv4 address, an IPv6 address without brackets, or a lower-case name. */
  host: string;
  port: number;
  /** Present when the port speaks TLS. `serverName` is what its certificate must hold. */
  tls?: { serverName?: string };
  protocol?: "http2";
  app?: string;
  instanceId?: string;
  instanceIndex?: string;
}

export interface RouteOptions {
  balancing?: Balancing;
  routeServiceUrl?: string;
}

/**
 * One change to a route table. The same messages fill a new worker's table and keep it current.
 * A route is named by its key (see `routeKey`), and an endpoint within it by its address (see `formatAddress`).
 */
export type TableChange =
  /** Adds the endpoint to each route, or replaces the one at its address. */
  | { op: "put"; routes: string[]; endpoint: EndpointSpec }
  /** A route goes with its last endpoint. */
  | { op: "remove"; routes: string[]; address: string }
  /** Replaces the options of a route that exists. */
  | { op: "options"; route: string; options: RouteOptions }
  /** The addresses that a backend's name stands for, best first. Empty when it has none, or is no longer used. */
  | { op: "resolve"; name: string; addresses: string[] };

export function formatAddress(host: string, port: number): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

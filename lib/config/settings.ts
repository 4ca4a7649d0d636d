import type { Balancing } from "../routing/changes.js";

/** Sizes are in bytes. */
export interface Limits {
  requestHead: number;
  requestFields: number;
  responseHead: number;
}

/** In milliseconds. */
export interface Timeouts {
  /** From a connection's start, or a request's first byte, to the end of its head. Covers the TLS handshake. */
  requestHead: number;
  /** The gap between two pieces of a request body, and how long a client may read nothing. */
  client: number;
  /** How long the backend may be silent once the client has closed its sending side. */
  halfClosed: number;
  clientIdle: number;
  connect: number;
  /** The wait for a response head, a gap in its body, and how long a backend may read nothing. */
  response: number;
  backendIdle: number;
}

/** All that a worker needs in order to proxy. Plain data: it travels between processes. */
export interface ProxySettings {
  /** Addresses and CIDR ranges whose forwarding fields are believed. */
  trustedProxies: string[];
  balancing: Balancing;
  /** Tries at a backend for one request. */
  attempts: number;
  /** How long an endpoint that failed is passed over, in milliseconds. */
  rest: number;
  /** Idle connections that one worker keeps to one backend. */
  idleConnections: number;
  limits: Limits;
  timeouts: Timeouts;
}

export const DEFAULT_PROXY_SETTINGS: ProxySettings = {
  trustedProxies: [],
  balancing: "round-robin",
  attempts: 3,
  rest: 30_000,
  idleConnections: 1024,
  limits: { requestHead: 64 * 1024, requestFields: 256, responseHead: 64 * 1024 },
  timeouts: {
    requestHead: 15_000,
    client: 60_000,
    halfClosed: 1000,
    clientIdle: 90_000,
    connect: 3000,
    response: 900_000,
    backendIdle: 4000,
  },
};

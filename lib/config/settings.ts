import type { Balancing } from "../routing/changes.js";

/** Sizes are in bytes. */
export interface Limits {
  requestHead: number;
  requestFields: number;
  responseHead: number;
  /** Open at once on one HTTP/2 or SPDY connection, from a client or to a backend. */
  streams: number;
  /** Frames that do no work, beyond those that a connection's requests have earned, in a burst or in ten seconds. */
  controlFrames: number;
  /** In one worker. */
  spdyConnections: number;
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

/**
 * What becomes of `X-Forwarded-Client-Cert`. `auto` keeps a trusted proxy's, and is `sanitize_set` for any other client.
 * `always_forward` keeps it, `forward` keeps it if the client showed a certificate, and `sanitize_set` replaces it with
 * that certificate.
 */
export type ForwardedClientCert = "auto" | "always_forward" | "forward" | "sanitize_set";

/** All that a worker needs in order to proxy. Plain data: it travels between processes. */
export interface ProxySettings {
  /** Addresses and CIDR ranges whose forwarding fields are believed. */
  trustedProxies: string[];
  /** Addresses and CIDR ranges whose connections must start with a PROXY header. */
  proxyProtocol: string[];
  http2: boolean;
  /** RFC 8441. */
  http2WebSockets: boolean;
  spdy: boolean;
  forwardedClientCert: ForwardedClientCert;
  /** The port that plain requests are redirected to, if they are. */
  httpsRedirectPort: number | null;
  /** The value of `Strict-Transport-Security`. */
  hsts: string | null;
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
  proxyProtocol: [],
  http2: true,
  http2WebSockets: false,
  spdy: true,
  forwardedClientCert: "auto",
  httpsRedirectPort: null,
  hsts: null,
  balancing: "round-robin",
  attempts: 3,
  rest: 30_000,
  idleConnections: 1024,
  limits: {
    requestHead: 64 * 1024,
    requestFields: 256,
    responseHead: 64 * 1024,
    streams: 128,
    controlFrames: 1000,
    spdyConnections: 1000,
  },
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

import type { AccessRules, Balancing, FieldEdits } from "../routing/changes.js";
import type { Guard } from "../routing/guards.js";

/** Sizes are in bytes. */
export interface Limits {
  requestHead: number;
  requestFields: number;
  responseHead: number;
  /** 0 for none. */
  responseFields: number;
  /** Open at once on one HTTP/2 or SPDY connection, from a client or to a backend. */
  streams: number;
  /** Frames that do no work, beyond those that a connection's requests have earned, in a burst or in ten seconds. */
  controlFrames: number;
  /** In one worker. */
  spdyConnections: number;
  /** 0 for none. */
  requestBody: number;
  /** Requests that await one backend's response, over all workers. 0 for none. */
  endpointRequests: number;
  /** These are over all workers, and 0 is none. A rate is of requests a second, and a burst of 0 is one second's worth. */
  clientConnections: number;
  clientRate: number;
  clientBurst: number;
  routeConnections: number;
  routeRate: number;
  routeBurst: number;
}

/** In milliseconds. */
export interface PingSettings {
  /** How long a client may be silent before it is pinged. 0 for never. */
  interval: number;
  /** How long it then has to show that it lives. */
  timeout: number;
}

export interface UpgradeSettings {
  /** How long a worker that has been replaced keeps what it cannot hand over, before it drains. */
  deadline: number;
  /** Whether TLS 1.3 tunnels move too. */
  moveTls: boolean;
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
  /** Added to `connect` for a backend that speaks TLS. */
  backendHandshake: number;
  /** The whole of one try at a backend, the response's body included. Upgrades are exempt. 0 for none. */
  attempt: number;
  /** Each replaces `attempt` for clients of that protocol, unless it is null. */
  attemptHttp1: number | null;
  attemptHttp2: number | null;
  /** The wait for a response head, a gap in its body, and how long a backend may read nothing. */
  response: number;
  backendIdle: number;
  /** How long after a route has lost its last endpoint requests wait for the next. */
  nextEndpoint: number;
}

/**
 * What becomes of `X-Forwarded-Client-Cert`. `auto` keeps a trusted proxy's, and is `sanitize_set` for any other client.
 * `always_forward` keeps it, `forward` keeps it if the client showed a certificate, and `sanitize_set` replaces it with
 * that certificate.
 */
export type ForwardedClientCert = "auto" | "always_forward" | "forward" | "sanitize_set";

/** `auto` keeps a trusted proxy's `X-Forwarded-Proto`, `sanitize` keeps nobody's, and `https` always says so. */
export type ForwardedProto = "auto" | "sanitize" | "https";

export interface StickySettings {
  /** The names of the session cookies that pin a client to an instance. Empty turns that off. */
  cookies: string[];
  secure: boolean;
  /** A `Negotiate` challenge pins a client too. */
  negotiate: boolean;
  /** An endpoint with no instance id is pinned by its address. */
  byAddress: boolean;
}

export interface TracingSettings {
  b3: boolean;
  w3c: boolean;
  w3cTenant: string | null;
  /** A request whose `X-Vcap-Trace` is this is told which router and backend served it. */
  key: string | null;
}

export interface RouteServiceSettings {
  /** Route services are off without it. */
  secret: string | null;
  /** Still accepted, while a new secret spreads. */
  previousSecret: string | null;
  timeout: number;
  recommendHttps: boolean;
  strict: boolean;
  hairpin: boolean;
  webSockets: boolean;
  attempts: number;
  verify: boolean;
}

export interface GzipSettings {
  enabled: boolean;
  level: number;
  minLength: number;
  /** Media types, in lower case. One may be `text/*`, or a suffix such as `+json`. */
  types: string[];
}

export interface ErrorPages {
  folder: string;
  /** The HTML of each, by its file's name: `404`, `5xx` or `error`. */
  pages: Record<string, string>;
}

export type AccessLogFormat = "json" | "gorouter" | "2012";

export const EXTRA_LOG_FIELDS = [
  "backend_time",
  "dial_time",
  "dns_time",
  "tls_time",
  "failed_attempts",
  "failed_attempts_time",
  "local_address",
] as const;

export interface AccessLogSettings {
  format: AccessLogFormat;
  fields: (typeof EXTRA_LOG_FIELDS)[number][];
  /** Names of request fields to log. */
  headers: string[];
  redactQuery: "none" | "all" | "hash";
  /** Whether any log, or `tail`, may show the address that a client connected from. */
  clientAddress: boolean;
  forwardedFor: boolean;
}

/** All that a worker needs in order to proxy. Plain data: it travels between processes. */
export interface ProxySettings {
  /** Addresses and CIDR ranges whose forwarding fields are believed. */
  trustedProxies: string[];
  /** Addresses and CIDR ranges whose connections must start with a PROXY header. */
  proxyProtocol: string[];
  forwardedProto: ForwardedProto;
  /** With `useForwardedFor`, a request from a trusted proxy is judged by the client that the proxy names. */
  access: AccessRules & { useForwardedFor: boolean };
  /** The access lists of the configuration's routes. */
  guards: Guard[];
  /** The native transport batches its writes, where the kernel allows that. */
  ioUring: boolean;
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
  /** A first attempt goes to an endpoint in the router's zone, if there is one. */
  preferZone: boolean;
  sticky: StickySettings;
  tracing: TracingSettings;
  routeServices: RouteServiceSettings;
  requestHeaders: FieldEdits;
  responseHeaders: FieldEdits;
  /** Fields that pass although a request's `Connection` names them, in lower case. */
  keepHeaders: string[];
  gzip: GzipSettings;
  errorPages: ErrorPages | null;
  /** A request with this `User-Agent` is answered as `/health` is. With `hostless`, only if it has no `Host`. */
  probe: { userAgent: string; hostless: boolean };
  /** The backend's `Host` has no port. */
  stripHostPort: boolean;
  /** A `Host` that is the client's own address counts as none. */
  refuseClientHost: boolean;
  /** The answer when a backend is too slow. */
  timeoutStatus: number;
  log: AccessLogSettings;
  /** The address that the router gives as its own. */
  localAddress: string | null;
  /** Tries at a backend for one request. */
  attempts: number;
  /** How long an endpoint that failed is passed over, in milliseconds. */
  rest: number;
  /** Idle connections that one worker keeps to one backend. */
  idleConnections: number;
  /** The addresses that connections to backends come from. Empty leaves that to the system. */
  sourceAddresses: string[];
  /** How long a new endpoint takes to reach its full share of requests. */
  slowStart: number;
  pings: PingSettings;
  upgrade: UpgradeSettings;
  limits: Limits;
  timeouts: Timeouts;
}

export const DEFAULT_PROXY_SETTINGS: ProxySettings = {
  trustedProxies: [],
  proxyProtocol: [],
  forwardedProto: "auto",
  access: { allow: [], deny: [], useForwardedFor: true },
  guards: [],
  ioUring: true,
  http2: true,
  http2WebSockets: false,
  spdy: true,
  forwardedClientCert: "auto",
  httpsRedirectPort: null,
  hsts: null,
  balancing: "round-robin",
  preferZone: false,
  sticky: { cookies: ["JSESSIONID"], secure: false, negotiate: false, byAddress: false },
  tracing: { b3: false, w3c: false, w3cTenant: null, key: null },
  routeServices: {
    secret: null,
    previousSecret: null,
    timeout: 60_000,
    recommendHttps: false,
    strict: false,
    hairpin: false,
    webSockets: true,
    attempts: 3,
    verify: true,
  },
  requestHeaders: { remove: [], set: [], add: [] },
  responseHeaders: { remove: [], set: [], add: [] },
  keepHeaders: [],
  gzip: {
    enabled: false,
    level: 2,
    minLength: 1024,
    types: [
      "text/*",
      "application/json",
      "application/javascript",
      "application/x-javascript",
      "application/xml",
      "+json",
      "+xml",
    ],
  },
  errorPages: null,
  probe: { userAgent: "HTTP-Monitor/1.1", hostless: false },
  stripHostPort: false,
  refuseClientHost: false,
  timeoutStatus: 504,
  log: { format: "json", fields: [], headers: [], redactQuery: "none", clientAddress: true, forwardedFor: true },
  localAddress: null,
  attempts: 3,
  rest: 30_000,
  idleConnections: 1024,
  sourceAddresses: [],
  slowStart: 0,
  pings: { interval: 30_000, timeout: 30_000 },
  upgrade: { deadline: 3_600_000, moveTls: true },
  limits: {
    requestHead: 64 * 1024,
    requestFields: 256,
    responseHead: 64 * 1024,
    responseFields: 0,
    streams: 128,
    controlFrames: 1000,
    spdyConnections: 1000,
    requestBody: 0,
    endpointRequests: 0,
    clientConnections: 0,
    clientRate: 0,
    clientBurst: 0,
    routeConnections: 0,
    routeRate: 0,
    routeBurst: 0,
  },
  timeouts: {
    requestHead: 15_000,
    client: 60_000,
    halfClosed: 1000,
    clientIdle: 90_000,
    connect: 3000,
    backendHandshake: 0,
    attempt: 0,
    attemptHttp1: null,
    attemptHttp2: null,
    response: 900_000,
    backendIdle: 4000,
    nextEndpoint: 0,
  },
};

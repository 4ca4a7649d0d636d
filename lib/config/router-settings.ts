import type { Balancing, RouteRules } from "../routing/changes.js";
import { localAddress } from "./local-address.js";
import { DEFAULT_PROXY_SETTINGS, type ProxySettings } from "./settings.js";
import type { LogLevel } from "../base/output.js";

export interface Target {
  /** An IPv4 address, an IPv6 address without brackets, a lower-case name, or `unix:` and a path, whose port is 0. */
  host: string;
  port: number;
}

/** A target, and how it is spoken to. */
export interface RouteTarget extends Target {
  tls?: boolean;
  /** What its certificate must hold, if that is not `host`. */
  serverName?: string;
  protocol?: "http1" | "http2";
}

/** A route that never expires. No two in one list have the same `uri`. */
export interface StaticRoute {
  /** A route key (see `routeKey`). */
  uri: string;
  targets: RouteTarget[];
  balancing?: Balancing;
  rules?: RouteRules;
}

export interface BusSettings {
  /** In bytes. */
  maxMessage: number;
  maxNames: number;
  /** How often `router.start` is published again. */
  /** 0 for only on each connection. */
  announceInterval: number;
  /** Whether registrations go on ageing while the bus is down. */
  expireWhileDown: boolean;
  /** The heartbeat that apps are asked for. Null for the one that follows from the TTL. */
  heartbeat: number | null;
  /** Where a registration's `protocol: http2` counts. Elsewhere the app is spoken to in HTTP/1.1. */
  backendHttp2: "always" | "tls" | "never";
  /** Whether a registration's `tls_port` counts. */
  backendTls: boolean;
  /** These outrank credentials in a URL. */
  user: string | null;
  password: string | null;
  token: string | null;
  /** A file with a JWT and an NKey seed, or with the seed alone. */
  credentials: string | null;
  /** Insist on TLS. A `tls://` URL, or any of the three below, does too. */
  tls: boolean;
  ca: string | null;
  cert: string | null;
  key: string | null;
}

/** How the router shows itself to the platform's monitors. */
export interface ComponentSettings {
  index: number;
  /** Publish `vcap.component.announce`, and answer `vcap.component.discover`. */
  announce: boolean;
  /** Whose shape `/varz` has. */
  varz: "gorouter" | "2012";
  /** Adds `top_app_requests` to `/varz`. */
  exposeAllApps: boolean;
  /** How often `router.active_apps` is published; 0 for never. */
  activeAppsInterval: number;
}

export interface HealthCheckSettings {
  /** 0 for no checks. */
  interval: number;
  timeout: number;
  /** What to GET. Null only connects. */
  path: string | null;
  /** In a row, before an endpoint is down, and before it is up again. */
  failures: number;
  successes: number;
}

export interface SegmentSettings {
  mode: "all" | "segments" | "shared-and-segments";
  names: string[];
}

/** PEM files, which may be one file. Here and wherever a setting names one, it is a path or the text: see `readPem`. */
export interface CertificateFiles {
  cert: string;
  key: string;
}

/** At least one of `cert`, `certificates` and `directory` is set. `loadTls` reads the files. */
export interface TlsSettings {
  port: number;
  cert: string | null;
  key: string | null;
  certificates: CertificateFiles[];
  directory: string | null;
  minVersion: "1.2" | "1.3";
  /** As they were typed. Empty for the default ones. */
  ciphers: string[];
  clientAuth: "none" | "request" | "require";
  clientCa: string | null;
  /** The authorities that Node trusts count for clients too. */
  clientPublicCa: boolean;
  ticketRotation: number;
}

/** What steers clients to HTTPS. It holds with `tls` off too, since a proxy in front may end TLS. */
export interface HttpsSettings {
  redirect: boolean;
  /** Null for the port that TLS is served on, or else 443. */
  redirectPort: number | null;
  hsts: number | "off";
  hstsSubdomains: boolean;
  hstsPreload: boolean;
}

export interface BackendTlsSettings {
  ca: string | null;
  /** `ca` adds to the authorities that Node trusts, and does not replace them. */
  publicCa: boolean;
  /** Both are set, or neither. */
  cert: string | null;
  key: string | null;
  /** The same for route services, which are never shown the pair above. */
  serviceCert: string | null;
  serviceKey: string | null;
}

export interface StatusSettings {
  bind: string;
  port: number;
  /** Whether `port` is served. */
  http: boolean;
  /** `port` answers only health checks, and all else is left to `routesPort`. */
  healthOnly: boolean;
  /** Both are set, or neither. */
  user: string | null;
  password: string | null;
  /** Puts the user and the password in `/varz` and in its announcement, which every app on the bus can read. */
  announcePassword: boolean;
  /** A second port for the same server, on 127.0.0.1. */
  routesPort: number | null;
  /** A port that answers health checks over TLS, with `tlsCert` and `tlsKey`. */
  tlsPort: number | null;
  tlsCert: string | null;
  tlsKey: string | null;
}

/**
 * All that a router runs by. Plain data that survives JSON: durations are in milliseconds, paths are absolute, and
 * port 0 asks for any free port.
 */
export interface Settings {
  /** An IP address, or null for all of them. */
  bind: string | null;
  port: number;
  /** Whether `port` is served. */
  http: boolean;
  backlog: number;
  workers: number;
  transport: TransportName | "auto";
  stateDir: string;
  /** The name or number of a group that may use the control socket. */
  controlGroup: string | null;
  accessLog: AccessLogTarget;
  logLevel: LogLevel;
  pidFile: string | null;
  warmup: number;
  /** The proxy's ports stay shut until the warm-up is over. */
  shutDuringWarmup: boolean;
  routeTtl: number;
  /** How long a route that has lost its last endpoint answers 503, and not 404. */
  emptyRouteTime: number;
  /** How long a route whose last endpoint has expired keeps its requests from all other routes, and answers 503. */
  expiredRouteTime: number;
  /** The same, if that was a TLS endpoint that failed. */
  evictedRouteTime: number;
  zone: string | null;
  segments: SegmentSettings;
  /** Ranges that no backend may be in. */
  forbiddenBackends: string[];
  component: ComponentSettings;
  drainWait: number;
  drainTimeout: number;
  /** How long WebSockets outlive their endpoint's `router.unregister`, before they are drained. */
  unregisterGrace: number | "never";
  /** How long after the bus last confirmed them saved routes are trusted. 0 for not at all. */
  savedRoutesTtl: number;
  healthChecks: HealthCheckSettings;
  /** How long a worker may be silent before it is replaced. 0 for ever. */
  hungWorkerTime: number;
  dnsRefresh: number;
  /** Whole URLs, which may hold credentials. Empty for a router with no bus. */
  nats: string[];
  bus: BusSettings;
  tls: TlsSettings | null;
  https: HttpsSettings;
  backendTls: BackendTlsSettings;
  status: StatusSettings;
  /** `maxRoutes` have series of their own in `/metrics`, and the others share. */
  metrics: { maxRoutes: number };
  routes: StaticRoute[];
  /** `proxySettings` fills in what follows from `https`. */
  proxy: ProxySettings;
}

export const DEFAULT_TLS: TlsSettings = {
  port: 8443,
  cert: null,
  key: null,
  certificates: [],
  directory: null,
  minVersion: "1.2",
  ciphers: [],
  clientAuth: "none",
  clientCa: null,
  clientPublicCa: false,
  ticketRotation: 3_600_000,
};

/** Leaves out what depends on the machine (`workers`, `stateDir`) or on other settings (`warmup`). */
export const DEFAULT_SETTINGS: Omit<Settings, "workers" | "stateDir" | "warmup"> = {
  bind: null,
  port: 8080,
  http: true,
  backlog: 65_535,
  transport: "auto",
  controlGroup: null,
  accessLog: { to: "stdout" },
  logLevel: "info",
  pidFile: null,
  shutDuringWarmup: false,
  routeTtl: 120_000,
  emptyRouteTime: 0,
  expiredRouteTime: 300_000,
  evictedRouteTime: 300_000,
  zone: null,
  segments: { mode: "all", names: [] },
  forbiddenBackends: ["169.254.0.0/16", "fe80::/10"],
  component: { index: 0, announce: true, varz: "gorouter", exposeAllApps: false, activeAppsInterval: 0 },
  drainWait: 0,
  drainTimeout: 30_000,
  unregisterGrace: 30_000,
  savedRoutesTtl: 900_000,
  healthChecks: { interval: 0, timeout: 2000, path: null, failures: 3, successes: 1 },
  hungWorkerTime: 30_000,
  dnsRefresh: 10_000,
  nats: [],
  bus: {
    maxMessage: 1024 * 1024,
    maxNames: 10_000,
    announceInterval: 30_000,
    expireWhileDown: false,
    heartbeat: null,
    backendHttp2: "always",
    backendTls: true,
    user: null,
    password: null,
    token: null,
    credentials: null,
    tls: false,
    ca: null,
    cert: null,
    key: null,
  },
  tls: null,
  https: { redirect: false, redirectPort: null, hsts: "off", hstsSubdomains: false, hstsPreload: false },
  backendTls: { ca: null, publicCa: false, cert: null, key: null, serviceCert: null, serviceKey: null },
  status: {
    bind: "127.0.0.1",
    port: 8082,
    http: true,
    healthOnly: false,
    user: null,
    password: null,
    announcePassword: false,
    routesPort: null,
    tlsPort: null,
    tlsCert: null,
    tlsKey: null,
  },
  metrics: { maxRoutes: 500 },
  routes: [],
  proxy: DEFAULT_PROXY_SETTINGS,
};

/** What workers go by. `tlsPort` is the one that was really bound. */
export function proxySettings({ proxy, https, bind, routes }: Settings, tlsPort = 443): ProxySettings {
  const { redirect, redirectPort, hsts, hstsSubdomains, hstsPreload } = https;
  const reach = (hstsSubdomains ? "; includeSubDomains" : "") + (hstsPreload ? "; preload" : "");
  return {
    ...proxy,
    guards: routes.flatMap(({ uri, rules }) => (rules?.access ? { uri, access: rules.access } : [])),
    localAddress: proxy.localAddress ?? localAddress(bind),
    httpsRedirectPort: redirect ? (redirectPort ?? tlsPort) : null,
    hsts: hsts === "off" ? null : `max-age=${Math.ceil(hsts / 1000)}${reach}`,
  };
}

const LONGEST_HEARTBEAT = 20_000;

/** How often apps are asked to register again: at most a third of the TTL, and whole seconds where that allows. */
export function heartbeatInterval(routeTtl: number): number {
  const third = Math.min(Math.floor(routeTtl / 3), LONGEST_HEARTBEAT);
  return third < 1000 ? third : third - (third % 1000);
}

export type TransportName = "native" | "portable";

/** `file` is an absolute path that each worker appends to. Lines for `stdout` go by way of the master. */
export type AccessLogTarget = { to: "off" } | { to: "stdout" } | { to: "file"; file: string };

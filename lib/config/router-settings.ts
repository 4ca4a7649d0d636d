import type { AccessLogTarget, LogLevel, TransportName } from "../ipc/worker-messages.js";
import type { Balancing } from "../routing/changes.js";
import { DEFAULT_PROXY_SETTINGS, type ProxySettings } from "./settings.js";

export interface Target {
  /** An IPv4 address, an IPv6 address without brackets, or a lower-case name. */
  host: string;
  port: number;
}

/** A route that never expires. No two in one list have the same `uri`. */
export interface StaticRoute {
  /** A route key (see `routeKey`). */
  uri: string;
  targets: Target[];
  balancing?: Balancing;
}

export interface BusSettings {
  /** In bytes. */
  maxMessage: number;
  maxNames: number;
  /** How often `router.start` is published again. */
  announceInterval: number;
  /** Whether registrations go on ageing while the bus is down. */
  expireWhileDown: boolean;
}

export interface TlsSettings {
  port: number;
  /** Paths of PEM files, which may be one file. `loadCertificate` reads them. */
  cert: string;
  key: string;
  ticketRotation: number;
}

export interface StatusSettings {
  bind: string;
  port: number;
  /** Both are set, or neither. */
  user: string | null;
  password: string | null;
}

/**
 * All that a router runs by. Plain data that survives JSON: durations are in milliseconds, paths are absolute, and
 * port 0 asks for any free port.
 */
export interface Settings {
  /** An IP address, or null for all of them. */
  bind: string | null;
  port: number;
  backlog: number;
  workers: number;
  transport: TransportName | "auto";
  stateDir: string;
  /** The name or number of a group that may use the control socket. */
  controlGroup: string | null;
  accessLog: AccessLogTarget;
  logLevel: LogLevel;
  warmup: number;
  routeTtl: number;
  drainWait: number;
  drainTimeout: number;
  dnsRefresh: number;
  /** Whole URLs, which may hold credentials. Empty for a router with no bus. */
  nats: string[];
  bus: BusSettings;
  tls: TlsSettings | null;
  status: StatusSettings;
  routes: StaticRoute[];
  proxy: ProxySettings;
}

export const DEFAULT_TLS = { port: 8443, ticketRotation: 3_600_000 };

/** Leaves out what depends on the machine (`workers`, `stateDir`) or on other settings (`warmup`). */
export const DEFAULT_SETTINGS: Omit<Settings, "workers" | "stateDir" | "warmup"> = {
  bind: null,
  port: 8080,
  backlog: 65_535,
  transport: "auto",
  controlGroup: null,
  accessLog: { to: "stdout" },
  logLevel: "info",
  routeTtl: 120_000,
  drainWait: 0,
  drainTimeout: 30_000,
  dnsRefresh: 10_000,
  nats: [],
  bus: { maxMessage: 1024 * 1024, maxNames: 10_000, announceInterval: 30_000, expireWhileDown: false },
  tls: null,
  status: { bind: "127.0.0.1", port: 8082, user: null, password: null },
  routes: [],
  proxy: DEFAULT_PROXY_SETTINGS,
};

const LONGEST_HEARTBEAT = 20_000;

/** How often apps are asked to register again: at most a third of the TTL, and whole seconds where that allows. */
export function heartbeatInterval(routeTtl: number): number {
  const third = Math.min(Math.floor(routeTtl / 3), LONGEST_HEARTBEAT);
  return third < 1000 ? third : third - (third % 1000);
}

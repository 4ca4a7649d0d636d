// The values of settings that are more than a number, a word or a list of them.
import type { Balancing, RouteRules } from "../routing/changes.js";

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
  /** Absent for 1. */
  weight?: number;
  /** The path at which it is checked. */
  healthPath?: string;
}

/** A route that never expires. No two in one list have the same `uri`. */
export interface StaticRoute {
  /** Of a declared route: a deploy has put its targets in place of the file's. */
  replacesFile?: true;
  /** A route key (see `routeKey`). */
  uri: string;
  targets: RouteTarget[];
  balancing?: Balancing;
  rules?: RouteRules;
}

/** PEM files, which may be one file. Here and wherever a setting names one, it is a path or the text: see `readPem`. */
export interface CertificateFiles {
  cert: string;
  key: string;
  passphrase?: string;
}

/** `file` is an absolute path that each worker appends to. Lines for `stdout` go by way of the master. */
export type AccessLogTarget = { to: "off" } | { to: "stdout" } | { to: "file"; file: string };

export interface ErrorPages {
  folder: string;
  /** The HTML of each, by its file's name: `404`, `5xx` or `error`. */
  pages: Record<string, string>;
}

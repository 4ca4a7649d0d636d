import { isIP } from "node:net";
import type { Target } from "../config/router-settings.js";
import { isUnixSocket } from "../routing/changes.js";

export function isName(host: string): boolean {
  return !isIP(host) && !isUnixSocket(host);
}

/** Where a route service listens. */
export function serviceTarget(url: string): Target {
  const { hostname, port } = new URL(url);
  return { host: hostname.replace(/^\[(.*)\]$/, "$1"), port: Number(port || 443) };
}

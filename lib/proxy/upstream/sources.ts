// The router's end of a connection to a backend.
import { isUnixSocket } from "../../routing/changes.js";

const NO_SOURCES: readonly string[] = [];
/** `connect` says the first when it finds no port, and `bind` the second. */
const PORT_FAULTS = new Set(["EADDRNOTAVAIL", "EADDRINUSE"]);
const MEANS_FAULTS = new Set(["EMFILE", "ENFILE", "ENOMEM", "ENOBUFS", "ENOSPC"]);

const isIPv6 = (ip: string): boolean => ip.includes(":");
const isLoopback = (ip: string): boolean => ip.startsWith("127.") || ip === "::1";

/** Those of `sources` that can reach `ip`. With none, the system chooses. */
export function sourcesFor(ip: string, sources: readonly string[]): readonly string[] {
  if (sources.length === 0 || isUnixSocket(ip)) return NO_SOURCES;
  return sources.filter((source) => isIPv6(source) === isIPv6(ip) && (isLoopback(ip) || !isLoopback(source)));
}

/** Another source address may do better. */
export function isOutOfPorts(fault: string): boolean {
  return PORT_FAULTS.has(fault);
}

/** A failure to connect that says nothing about the backend. */
export function isOwnFault(fault: string): boolean {
  return PORT_FAULTS.has(fault) || MEANS_FAULTS.has(fault);
}

/** A machine without IPv6 fails as one without ports does, so the name's other addresses have the last word. */
export function mayLackFamily(fault: string, ip: string): boolean {
  return fault === "EADDRNOTAVAIL" && isIPv6(ip);
}

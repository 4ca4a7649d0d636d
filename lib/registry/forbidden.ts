import { isIPv4 } from "node:net";
import { networkInterfaces } from "node:os";
import { canonicalIp } from "../base/ip.js";
import { AddressList } from "../routing/address-list.js";
import type { BoundAddress } from "../routing/changes.js";

const INTERFACES_KEPT_MS = 5000;

/** The places that no backend may be at: some ranges of addresses, and the router's own status ports. */
export class Forbidden {
  private readonly ranges: AddressList;

  constructor(
    ranges: readonly string[],
    private readonly statusPorts: readonly BoundAddress[] = [],
    private readonly ownAddresses: () => string[] = interfaceAddresses,
  ) {
    this.ranges = new AddressList(ranges);
  }

  hasAddress(ip: string): boolean {
    return this.ranges.includes(ip) || this.ranges.includes(destinationOf(ip));
  }

  /** Whether a status port has this number, on whatever address. */
  hasPort(port: number): boolean {
    return this.statusPorts.some((bound) => bound.port === port);
  }

  isStatusPort(ip: string, port: number): boolean {
    return this.statusPorts.some((bound) => bound.port === port && this.reaches(destinationOf(ip), bound.address));
  }

  private reaches(destination: string, bound: string): boolean {
    const listener = canonicalIp(bound);
    if (listener !== "::" && listener !== "0.0.0.0") return destination === listener;
    if (listener === "0.0.0.0" && !isIPv4(destination)) return false;
    return destination.startsWith("127.") || destination === "::1" || this.ownAddresses().includes(destination);
  }
}

/** Where a connection to `ip` arrives. The system takes the unspecified address for loopback. */
function destinationOf(ip: string): string {
  const address = canonicalIp(ip);
  return address === "0.0.0.0" ? "127.0.0.1" : address === "::" ? "::1" : address;
}

let interfaces = { addresses: [] as string[], readAt: -Infinity };

function interfaceAddresses(): string[] {
  const now = performance.now();
  if (now - interfaces.readAt < INTERFACES_KEPT_MS) return interfaces.addresses;
  try {
    const found = Object.values(networkInterfaces()).flatMap((list) => list ?? []);
    interfaces = { addresses: found.map(({ address }) => canonicalIp(address)), readAt: now };
  } catch {
    // Some sandboxes will not list them, and loopback is known without.
    interfaces.readAt = now;
  }
  return interfaces.addresses;
}

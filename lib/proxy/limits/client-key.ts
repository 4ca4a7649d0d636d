import { createRequire } from "node:module";
import type IpAddr from "ipaddr.js";

const NETWORK_GROUPS = 4;
let ipaddr: typeof IpAddr | undefined;

/** A worker that limits clients calls it in advance, since under load it may have no file descriptor to spare. */
export function loadAddressParser(): typeof IpAddr {
  return (ipaddr ??= createRequire(import.meta.url)("ipaddr.js") as typeof IpAddr);
}

/** Who an IP address counts as: itself, or for IPv6 its /64. The result is no slice, which would keep a head alive. */
export function clientKey(address: string): string {
  if (!address.includes(":")) return address.split(".").join(".");
  // ipaddr.js refuses some zones, and would take `::1.2.3.4` for `::ffff:1.2.3.4`.
  const ip = loadAddressParser().IPv6.parse(address.replace(/%.*/, "").replace(/^::(?=\d+\.)/, "::0:"));
  // The first test is much the cheaper, and settles nearly all.
  if (ip.parts[5] === 0xffff && ip.isIPv4MappedAddress()) return ip.toIPv4Address().toString();
  return [...ip.parts.slice(0, NETWORK_GROUPS).map((group) => group.toString(16)), ":/64"].join(":");
}

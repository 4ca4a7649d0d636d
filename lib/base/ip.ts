import { isIPv4, SocketAddress } from "node:net";

/** An IP address as the system spells it, without a zone, and as IPv4 if it is IPv4-mapped. */
export function canonicalIp(ip: string): string {
  if (isIPv4(ip)) return ip;
  return new SocketAddress({ address: ip.split("%")[0], family: "ipv6" }).address.replace(/^::ffff:(?=\d+\.)/, "");
}

export function isLoopback(ip = ""): boolean {
  return ip === "::1" || /^(?:::ffff:)?127(?:\.\d+){3}$/.test(ip);
}

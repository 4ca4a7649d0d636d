import { isIP, isIPv4, isIPv6, SocketAddress } from "node:net";
import { domainToASCII } from "node:url";
import { routeKey, withoutPort } from "../routing/route-key.js";
import { isWeight } from "../routing/balancing.js";
import { formatAddress, isUnixSocket } from "../routing/changes.js";
import type { RouteTarget } from "./values.js";

const NAME = /^(?=.{1,253}$)[a-z0-9_-]+(?:\.[a-z0-9_-]+)*$/;

/** An IP address in its shortest spelling, without brackets. */
export function parseIp(text: string): string | null {
  if (isIPv4(text)) return text;
  const address = text.replace(/^\[(.*)\]$/, "$1");
  return isIPv6(address) && !address.includes("%") ? new SocketAddress({ address, family: "ipv6" }).address : null;
}

/** An IP address or a name. A name cannot end in a number: that is a mistyped address. */
export function parseHost(text: string): string | null {
  const name = text.toLowerCase().replace(/\.$/, "");
  return parseIp(text) ?? (NAME.test(name) && !/(?:^|\.)\d+$/.test(name) ? name : null);
}

/** A whole path that a header can carry, within the 104 bytes that every system's sockets have for one. */
const UNIX_SOCKET = /^unix:\/[\x21-\x7e]{1,102}$/;

/** `HOST:PORT`, an `http://` or `https://` URL with no path, or `unix:/PATH`. */
function parseLocation(text: string): RouteTarget | null {
  if (isUnixSocket(text) && !/^unix:\d+$/.test(text)) {
    const host = text.replace(/^unix:\/+/, "unix:/");
    return UNIX_SOCKET.test(host) ? { host, port: 0 } : null;
  }
  const match = /^(https?:\/\/)?(\[[^\]]*\]|[^:/]+)(?::(\d{1,5}))?\/?$/i.exec(text);
  if (!match || !(match[1] || match[3])) return null;
  const host = parseHost(match[2]);
  const tls = match[1]?.toLowerCase() === "https://";
  const port = Number(match[3] ?? (tls ? 443 : 80));
  if (host === null || port < 1 || port > 65_535) return null;
  return tls ? { host, port, tls } : { host, port };
}

/** A location, and perhaps `*` and a weight. */
export function parseTarget(text: string): RouteTarget | null {
  const [, location = text, digits = "1"] = /^(.+)\*(\d+)$/.exec(text) ?? [];
  const target = parseLocation(location);
  const weight = Number(digits);
  if (target === null || !isWeight(weight)) return null;
  return weight === 1 ? target : { ...target, weight };
}

export function formatTarget({ host, port, tls, weight }: RouteTarget): string {
  return (tls ? "https://" : "") + formatAddress(host, port) + (weight ? `*${weight}` : "");
}

/** A route's key from what a person would type: a scheme is dropped, and other scripts are encoded as browsers do. */
export function parseUri(text: string): string | null {
  const [, authority, path] = /^(?:(?:http|ws)s?:\/\/)?([^/]*)([^]*)$/i.exec(text) ?? [];
  if (/[?#]/.test(path) || /\p{Cs}/u.test(path)) return null;
  const host = /[^\0-\x7f]/.test(authority) ? domainToASCII(withoutPort(authority)) : authority;
  return routeKey(host + path.replace(/[^\0-\x7f]+/g, encodeURIComponent), true);
}

/** An address, or a range in CIDR form. */
export function parseRange(text: string): string | null {
  const [, start = "", bits] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const address = parseIp(start);
  if (address === null || bits === undefined) return address;
  return Number(bits) <= (isIP(address) === 4 ? 32 : 128) ? `${address}/${Number(bits)}` : null;
}

/** A whole `nats://` or `tls://` URL. The scheme may be left out. */
export function parseNatsUrl(text: string): string | null {
  const whole = text.includes("://") ? text : `nats://${text}`;
  if (!URL.canParse(whole) || /[\s\p{Cc}]/u.test(whole)) return null;
  const url = new URL(whole);
  const isServer = parseHost(url.hostname) !== null && url.port !== "0" && /^\/?$/.test(url.pathname);
  if (!/^(?:nats|tls):$/.test(url.protocol) || !isServer || url.search || url.hash) return null;
  try {
    decodeURIComponent(`${url.username}:${url.password}`);
  } catch {
    return null;
  }
  return url.href.replace(/\/$/, "");
}

export const MASK = "********";

/** A user with no password is a token, and so a secret too. */
export function maskUrl(text: string): string {
  const url = new URL(text);
  if (url.password) url.password = MASK;
  else if (url.username) url.username = MASK;
  return url.href;
}

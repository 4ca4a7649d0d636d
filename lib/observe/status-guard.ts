// Access control for the status server. Health checks are exempt.
import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { isLoopback } from "../base/ip.js";
import { isIP } from "node:net";
import type { StatusSettings } from "../config/router-settings.js";
import { hostKey } from "../routing/route-key.js";

export type Credentials = Pick<StatusSettings, "user" | "password">;

export interface AccessDenial {
  status: number;
  text: string;
  fields?: Record<string, string>;
}

export function denialOf(request: IncomingMessage, { user, password }: Credentials): AccessDenial | null {
  if (user !== null) {
    if (isAuthorised(request, digest(Buffer.from(`${user}:${password}`)))) return null;
    const fields = { "WWW-Authenticate": 'Basic realm="router2g"' };
    return { status: 401, text: "Give the status user and password.", fields };
  }
  const isNear = isLoopback(request.socket.remoteAddress);
  if (isNear && namesLoopback(request.headers.host)) return null;
  const where = isNear ? "to a Host such as localhost or 127.0.0.1" : "on loopback";
  return { status: 403, text: `This is served only ${where}, until --status-user and --status-password are set.` };
}

/**
 * Blocks cross-site WebSockets: any page can open one with the browser's stored credentials, and only `Origin` shows
 * it.
 */
export function originDenial({ headers: { origin, host = "" } }: IncomingMessage): AccessDenial | null {
  const own = [`http://${host}`, `https://${host}`].map((url) => url.toLowerCase());
  if (origin === undefined || own.includes(origin.toLowerCase())) return null;
  return { status: 403, text: "The feed is only for the dashboard's own page. A proxy must pass Host on unchanged." };
}

/**
 * Guards against DNS rebinding: a page can make its own name resolve to loopback, but the browser then sends that name.
 */
function namesLoopback(authority = ""): boolean {
  const host = hostKey(authority).replace(/^\[(.*)\]$/, "$1");
  return isIP(host) ? isLoopback(host) : authority === "" || host === "localhost" || host.endsWith(".localhost");
}

function isAuthorised(request: IncomingMessage, credentials: Buffer): boolean {
  const offered = /^basic +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1] ?? "";
  return timingSafeEqual(digest(Buffer.from(offered, "base64")), credentials);
}

/** Digests have one length, so comparing them does not give away the password's. */
function digest(bytes: Buffer): Buffer {
  return createHash("sha256").update(bytes).digest();
}

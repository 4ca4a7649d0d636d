import { createHash, timingSafeEqual } from "node:crypto";
import {
  createServer,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  type Server,
  type ServerResponse,
} from "node:http";
import { pipeline } from "node:stream";
import type { StatusSettings } from "../config/router-settings.js";

export type Health = "ok" | "starting" | "warming up" | "no workers" | "draining";

export interface StatusSource {
  /** Asked for each time, since a reload may change them. */
  credentials(): Pick<StatusSettings, "user" | "password">;
  health(): Health;
  /** The JSON of the table, in pieces. */
  routes(): AsyncIterable<string>;
  varz(): Promise<object>;
}

/** Room for any number of probes, while the master keeps descriptors for its own work. */
const MAX_CONNECTIONS = 512;
const HEAD_TIMEOUT_MS = 10_000;
const STALL_TIMEOUT_MS = 60_000;
const ALWAYS = { "Cache-Control": "private, max-age=0", Expires: "0", "X-Content-Type-Options": "nosniff" };

export function createStatusServer(source: StatusSource): Server {
  function serve(request: IncomingMessage, response: ServerResponse): void {
    if (request.method !== "GET" && request.method !== "HEAD") {
      return reply(response, 405, "The status server only reads.", { Allow: "GET, HEAD" });
    }
    const path = request.url?.replace(/^https?:\/\/[^/]*|\?.*/gi, "");
    if (path === "/health" || path === "/healthz") {
      const health = source.health();
      return reply(response, health === "ok" ? 200 : 503, health);
    }
    const { user, password } = source.credentials();
    const credentials = user === null ? null : digest(Buffer.from(`${user}:${password}`));
    if (credentials && !isAuthorised(request, credentials)) {
      return reply(response, 401, "Give the status user and password.", {
        "WWW-Authenticate": 'Basic realm="router2g"',
      });
    }
    if (!credentials && !isLoopback(request.socket.remoteAddress)) {
      return reply(
        response,
        403,
        "This is served only on loopback, until --status-user and --status-password are set.",
      );
    }
    if (path !== "/routes") return reply(response, 404, "Not found. There are /health, /healthz and /routes.");
    response.writeHead(200, { ...ALWAYS, "Content-Type": "application/json" });
    if (request.method === "HEAD") response.end();
    else pipeline(source.routes(), response, () => {});
  }

  const server = createServer(
    { requireHostHeader: false, headersTimeout: HEAD_TIMEOUT_MS, connectionsCheckingInterval: HEAD_TIMEOUT_MS / 4 },
    serve,
  );
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = STALL_TIMEOUT_MS;
  return server;
}

export function isLoopback(address = ""): boolean {
  return address === "::1" || /^(?:::ffff:)?127\./.test(address);
}

function isAuthorised(request: IncomingMessage, credentials: Buffer): boolean {
  const offered = /^basic +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1] ?? "";
  return timingSafeEqual(digest(Buffer.from(offered, "base64")), credentials);
}

/** Digests have one length, so comparing them does not give away the password's. */
function digest(bytes: Buffer): Buffer {
  return createHash("sha256").update(bytes).digest();
}

function reply(response: ServerResponse, status: number, text: string, fields: OutgoingHttpHeaders = {}): void {
  const body = `${text}\n`;
  const content = { "Content-Type": "text/plain; charset=utf-8", "Content-Length": Buffer.byteLength(body) };
  response.writeHead(status, { ...ALWAYS, ...content, ...fields }).end(body);
}

import { createHash, timingSafeEqual } from "node:crypto";
import {
  createServer,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  type RequestListener,
  type Server,
  type ServerResponse,
} from "node:http";
import { createServer as createTlsServer, type Server as TlsServer } from "node:https";
import { isIP } from "node:net";
import { pipeline } from "node:stream";
import type { StatusSettings } from "../config/router-settings.js";
import { hostKey } from "../routing/route-key.js";
import { METRICS_TYPE } from "./exposition.js";

export type Health = "ok" | "starting" | "warming up" | "no workers" | "draining";

export interface StatusSource {
  /** Asked for each time, since a reload may change them. */
  credentials(): Pick<StatusSettings, "user" | "password">;
  health(): Health;
  /** The JSON of the table, in pieces. */
  routes(): AsyncIterable<string>;
  varz(): Promise<object>;
  /** Prometheus's text, in pieces. */
  metrics(): AsyncIterable<string>;
}

/** Room for any number of probes, while the master keeps descriptors for its own work. */
const MAX_CONNECTIONS = 512;
const HEAD_TIMEOUT_MS = 10_000;
const STALL_TIMEOUT_MS = 60_000;
const ALWAYS = { "Cache-Control": "private, max-age=0", Expires: "0", "X-Content-Type-Options": "nosniff" };
const SERVER_OPTIONS = {
  requireHostHeader: false,
  headersTimeout: HEAD_TIMEOUT_MS,
  connectionsCheckingInterval: HEAD_TIMEOUT_MS / 4,
};

export function createStatusServer(source: StatusSource): Server {
  const pages = new Map<string, { type: string; body: () => AsyncIterable<string> }>([
    ["/routes", { type: "application/json", body: () => source.routes() }],
    ["/varz", { type: "application/json", body: () => varz(source) }],
    ["/metrics", { type: METRICS_TYPE, body: () => source.metrics() }],
  ]);
  const serve = afterHealth(source, (path, request, response) => {
    if (!admit(source, request, response)) return;
    const page = pages.get(path);
    if (!page) return reply(response, 404, "Not found. There are /health, /healthz, /metrics, /routes and /varz.");
    response.writeHead(200, { ...ALWAYS, "Content-Type": page.type });
    if (request.method === "HEAD") response.end();
    else pipeline(page.body(), response, () => {});
  });
  return bounded(createServer(SERVER_OPTIONS, serve));
}

/** Answers health checks over TLS, and nothing else. `identity` is PEM. */
export function createHealthServer(
  source: Pick<StatusSource, "health">,
  { cert, key }: { cert: string | Buffer; key: string | Buffer },
): TlsServer {
  const serve = afterHealth(source, (_path, _request, response) => {
    reply(response, 404, "Not found. This port has only /health and /healthz.");
  });
  return bounded(createTlsServer({ ...SERVER_OPTIONS, cert, key, handshakeTimeout: HEAD_TIMEOUT_MS }, serve));
}

function bounded<S extends Server | TlsServer>(server: S): S {
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = STALL_TIMEOUT_MS;
  return server;
}

/** Refuses writes and answers health checks. The rest goes to `next`. */
function afterHealth(
  source: Pick<StatusSource, "health">,
  next: (path: string, request: IncomingMessage, response: ServerResponse) => void,
): RequestListener {
  return (request, response) => {
    if (request.method !== "GET" && request.method !== "HEAD") {
      return reply(response, 405, "The status server only reads.", { Allow: "GET, HEAD" });
    }
    const path = request.url?.replace(/^https?:\/\/[^/]*|\?.*/gi, "") ?? "";
    if (path !== "/health" && path !== "/healthz") return next(path, request, response);
    const health = source.health();
    reply(response, health === "ok" ? 200 : 503, health);
  };
}

/** False once it has sent a refusal. */
function admit(source: StatusSource, request: IncomingMessage, response: ServerResponse): boolean {
  const { user, password } = source.credentials();
  if (user === null) {
    const isNear = isLoopback(request.socket.remoteAddress);
    if (isNear && namesLoopback(request.headers.host)) return true;
    const where = isNear ? "to a Host such as localhost or 127.0.0.1" : "on loopback";
    reply(response, 403, `This is served only ${where}, until --status-user and --status-password are set.`);
  } else {
    if (isAuthorised(request, digest(Buffer.from(`${user}:${password}`)))) return true;
    reply(response, 401, "Give the status user and password.", { "WWW-Authenticate": 'Basic realm="router2g"' });
  }
  return false;
}

async function* varz(source: StatusSource): AsyncGenerator<string> {
  yield `${JSON.stringify(await source.varz())}\n`;
}

export function isLoopback(address = ""): boolean {
  return address === "::1" || /^(?:::ffff:)?127\./.test(address);
}

/** A web page can have its own name resolve to loopback, but its browser then sends that name, and never none. */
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

function reply(response: ServerResponse, status: number, text: string, fields: OutgoingHttpHeaders = {}): void {
  const body = `${text}\n`;
  const content = { "Content-Type": "text/plain; charset=utf-8", "Content-Length": Buffer.byteLength(body) };
  response.writeHead(status, { ...ALWAYS, ...content, ...fields }).end(body);
}

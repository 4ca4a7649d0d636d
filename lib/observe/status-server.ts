import {
  createServer,
  IncomingMessage,
  type OutgoingHttpHeaders,
  type RequestListener,
  type Server,
  type ServerResponse,
  STATUS_CODES,
} from "node:http";
import { createServer as createTlsServer, type Server as TlsServer } from "node:https";
import { type Duplex, pipeline } from "node:stream";
import { METRICS_TYPE } from "./exposition.js";
import { type Credentials, originDenial, type AccessDenial, denialOf } from "./status-guard.js";

export type Health = "ok" | "starting" | "warming up" | "no workers" | "draining";

export interface StatusSource {
  /** Asked for each time, since a reload may change them. */
  credentials(): Credentials;
  health(): Health;
  /** The apps have had their time to register since the bus was first reached, or there is no bus. */
  hasHeardApps(): boolean;
  /** The JSON of the table, in pieces. */
  routes(): AsyncIterable<string>;
  varz(): Promise<object>;
  /** Prometheus's text, in pieces. */
  metrics(): AsyncIterable<string>;
  dashboard: {
    /** By path. */
    assets: Map<string, Asset>;
    isFull: boolean;
    /** Takes over a request for the feed that has been let in. */
    feed(request: IncomingMessage, socket: Duplex, head: Buffer, isStillAuthorised: () => boolean): void;
  };
}

export interface Asset {
  type: string;
  body: Buffer;
}

const FEED_PATH = "/dashboard/feed";
/** Even if text from an app were taken for markup, it could run nothing and send nothing away. */
const PAGE_FIELDS = {
  "Content-Security-Policy": [
    "default-src 'none'",
    ...["script-src", "style-src", "img-src", "connect-src"].map((kind) => `${kind} 'self'`),
    ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((kind) => `${kind} 'none'`),
    "require-trusted-types-for 'script'",
  ].join("; "),
  "Cross-Origin-Resource-Policy": "same-origin",
  "Referrer-Policy": "no-referrer",
};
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
const HEALTH_PATHS = ["/health", "/healthz"];
/** BOSH's health checker restarts a router that fails this, so it passes through the warm-up and the drain. */
const LIVENESS_PATH = "/is-process-alive-do-not-use-for-loadbalancing";

type HealthSource = Pick<StatusSource, "health" | "hasHeardApps">;

export function createStatusServer(source: StatusSource): Server {
  const pages = new Map<string, { type: string; body: () => AsyncIterable<string> }>([
    ["/routes", { type: "application/json", body: () => source.routes() }],
    ["/varz", { type: "application/json", body: () => varz(source) }],
    ["/metrics", { type: METRICS_TYPE, body: () => source.metrics() }],
  ]);
  const serve = afterHealth(source, (path, request, response) => {
    if (request.method !== "GET" && request.method !== "HEAD") {
      return reply(response, 405, "The status server only reads.", { Allow: "GET, HEAD" });
    }
    const denial = denialOf(request, source.credentials());
    if (denial) return reply(response, denial.status, denial.text, denial.fields);
    const page = pages.get(path);
    if (!page) return serveDashboard(source, path, response);
    response.writeHead(200, { ...ALWAYS, "Content-Type": page.type });
    if (request.method === "HEAD") response.end();
    else pipeline(page.body(), response, () => {});
  });
  const server = createServer({ ...SERVER_OPTIONS, IncomingMessage: StatusRequest }, serve);
  server.on("upgrade", (request: IncomingMessage, socket: Duplex, head: Buffer) => {
    const denial = denialOf(request, source.credentials()) ?? originDenial(request);
    if (denial) return refuseUpgrade(socket, denial);
    if (source.dashboard.isFull) return refuseUpgrade(socket, { status: 503, text: "Too many dashboards are open." });
    source.dashboard.feed(request, socket, head, () => server.listening && !denialOf(request, source.credentials()));
  });
  return bounded(server);
}

/**
 * Once a server listens for upgrades, Node hands it every request that offers one. But some probes offer `h2c` with
 * each request, and are owed a plain answer.
 */
class StatusRequest extends IncomingMessage {
  declare private offersUpgrade: boolean;

  get upgrade(): boolean {
    return this.offersUpgrade && (this.method === "CONNECT" || pathOf(this) === FEED_PATH);
  }

  set upgrade(isOffered: boolean) {
    this.offersUpgrade = isOffered;
  }
}

function serveDashboard({ dashboard }: StatusSource, path: string, response: ServerResponse): void {
  if (path === FEED_PATH) return reply(response, 426, "The feed is a WebSocket.", { Upgrade: "websocket" });
  const asset = dashboard.assets.get(path);
  if (!asset)
    return reply(response, 404, "Not found. There are /, /health, /healthz, /ready, /metrics, /routes and /varz.");
  const content = { "Content-Type": asset.type, "Content-Length": asset.body.length };
  response.writeHead(200, { ...ALWAYS, ...PAGE_FIELDS, ...content }).end(asset.body);
}

function refuseUpgrade(socket: Duplex, { status, text, fields }: AccessDenial): void {
  const all = { ...ALWAYS, ...textFields(`${text}\n`), ...fields, Connection: "close" };
  const lines = Object.entries(all).map(([name, value]) => `${name}: ${String(value)}\r\n`);
  socket.on("error", () => socket.destroy());
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join("")}\r\n${text}\n`, () => socket.destroy());
}

/** Answers health checks and nothing else; over TLS if there is an `identity`, which is PEM. */
export function createHealthServer(
  source: HealthSource,
  identity?: { cert: string | Buffer; key: string | Buffer },
): Server | TlsServer {
  const serve = afterHealth(source, (_path, _request, response) => {
    reply(response, 404, "Not found. This port answers only health checks.");
  });
  if (!identity) return bounded(createServer(SERVER_OPTIONS, serve));
  const { cert, key } = identity;
  return bounded(createTlsServer({ ...SERVER_OPTIONS, cert, key, handshakeTimeout: HEAD_TIMEOUT_MS }, serve));
}

function bounded<S extends Server | TlsServer>(server: S): S {
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = STALL_TIMEOUT_MS;
  return server;
}

/** Answers health checks by any method, since some balancers ask with OPTIONS. The rest goes to `next`. */
function afterHealth(
  source: HealthSource,
  next: (path: string, request: IncomingMessage, response: ServerResponse) => void,
): RequestListener {
  return (request, response) => {
    const path = pathOf(request);
    const state = stateAt(path, source);
    if (state === null) next(path, request, response);
    else reply(response, state === "ok" ? 200 : 503, state);
  };
}

function stateAt(path: string, source: HealthSource): string | null {
  if (path === LIVENESS_PATH) return "ok";
  if (HEALTH_PATHS.includes(path)) return source.health();
  if (path !== "/ready") return null;
  const health = source.health();
  return health === "ok" && !source.hasHeardApps() ? "waiting for the bus" : health;
}

function pathOf({ url }: IncomingMessage): string {
  return url?.replace(/^https?:\/\/[^/]*|\?.*/gi, "") ?? "";
}

async function* varz(source: StatusSource): AsyncGenerator<string> {
  yield `${JSON.stringify(await source.varz())}\n`;
}

function reply(response: ServerResponse, status: number, text: string, fields: OutgoingHttpHeaders = {}): void {
  const body = `${text}\n`;
  response.writeHead(status, { ...ALWAYS, ...textFields(body), ...fields }).end(body);
}

function textFields(body: string): Record<string, string | number> {
  return { "Content-Type": "text/plain; charset=utf-8", "Content-Length": Buffer.byteLength(body) };
}

// The http-proxy contender's process. Its one argument is the site, as JSON. It prints a line once it serves.
import cluster from "node:cluster";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createWriteStream, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import httpProxy from "http-proxy";
import { idleRoutes } from "./idle-routes.js";

const LOG_FLUSH_MS = 100;

const site = JSON.parse(process.argv[2]);
const proxy = httpProxy.createProxyServer({ agent: new http.Agent({ keepAlive: true }) });
proxy.on("error", (_error, _request, client) => client.destroy());

/** @type {Map<string, {target: {host: string, port: string}}[]>} */
const routes = new Map();
const log = site.accessLog && createWriteStream(site.accessLog, { flags: "a" });
let unwritten = "";
let turn = 0;

function addRoute(name, addresses) {
  const endpoints = addresses.map((address) => address.split(":")).map(([host, port]) => ({ target: { host, port } }));
  routes.set(name, endpoints);
}

/** Chooses the request's endpoint, and adds the forwarding headers. */
function route({ headers, socket }) {
  const endpoints = routes.get(headers.host?.split(":", 1)[0]);
  headers["x-forwarded-for"] = socket.remoteAddress;
  headers["x-forwarded-proto"] = socket.encrypted ? "https" : "http";
  headers["x-request-start"] = String(Date.now());
  headers["x-cf-instanceid"] = site.backends[0];
  headers["x-vcap-request-id"] = randomUUID();
  return endpoints?.[turn++ % endpoints.length];
}

function record({ headers, method, url, httpVersion }, { statusCode }, { target }) {
  const time = Date.now();
  const line = {
    ...{ time, client: headers["x-forwarded-for"], method, host: headers.host, target: url, protocol: httpVersion },
    ...{ status: statusCode, backend: `${target.host}:${target.port}`, request_id: headers["x-vcap-request-id"] },
    duration_ms: time - Number(headers["x-request-start"]),
  };
  unwritten += `${JSON.stringify(line)}\n`;
}

function flushLog() {
  if (unwritten) log.write(unwritten);
  unwritten = "";
}

function serve(server, port) {
  server.keepAliveTimeout = 90_000;
  server.on("request", (request, response) => {
    const endpoint = route(request);
    if (!endpoint) return response.writeHead(404).end();
    response.setHeader("X-Vcap-Request-Id", request.headers["x-vcap-request-id"]);
    if (log) response.on("finish", () => record(request, response, endpoint));
    proxy.web(request, response, endpoint);
  });
  server.on("upgrade", (request, socket, head) => {
    const endpoint = route(request);
    if (endpoint) proxy.ws(request, socket, head, endpoint);
    else socket.destroy();
  });
  return once(server.listen({ host: "127.0.0.1", port, backlog: 4096 }), "listening");
}

async function work() {
  for (const { host, address } of idleRoutes(site.routes)) addRoute(host, [address]);
  addRoute(site.host, site.backends);
  if (log) setInterval(flushLog, LOG_FLUSH_MS);
  for (const port of site.ports ?? [site.port]) await serve(http.createServer(), port);
  if (!site.tlsPort) return;
  await serve(https.createServer({ cert: readFileSync(site.cert), key: readFileSync(site.key) }), site.tlsPort);
}

if (site.workers === 1 || cluster.isWorker) await work();
else await Promise.all(Array.from({ length: site.workers }, () => once(cluster.fork(), "message")));
if (cluster.isWorker) process.send("ready");
else console.log("ready");

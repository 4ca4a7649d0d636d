// The http-proxy contender's process. Its one argument is the site, as JSON.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import httpProxy from "http-proxy";

const site = JSON.parse(process.argv[2]);
const [host, port] = site.backend.split(":");
const proxy = httpProxy.createProxyServer({ target: { host, port }, agent: new http.Agent({ keepAlive: true }) });
proxy.on("error", (_error, _request, client) => client.destroy());

/**
 * @param {http.IncomingMessage} request
 * @returns {string} the request's id
 */
function addFields({ headers, socket }) {
  headers["x-forwarded-for"] = socket.remoteAddress;
  headers["x-forwarded-proto"] = socket.encrypted ? "https" : "http";
  headers["x-request-start"] = String(Date.now());
  headers["x-cf-instanceid"] = site.backend;
  return (headers["x-vcap-request-id"] = randomUUID());
}

/**
 * @param {http.Server} server
 * @param {number} port
 */
function serve(server, port) {
  server.keepAliveTimeout = 90_000;
  server.on("request", (request, response) => {
    response.setHeader("X-Vcap-Request-Id", addFields(request));
    proxy.web(request, response);
  });
  server.on("upgrade", (request, socket, head) => {
    addFields(request);
    proxy.ws(request, socket, head);
  });
  server.listen({ host: "127.0.0.1", port, backlog: 4096 });
}

serve(http.createServer(), site.port);
serve(https.createServer({ cert: readFileSync(site.cert), key: readFileSync(site.key) }), site.tlsPort);

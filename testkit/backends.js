import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { WebSocketServer } from "ws";
import { bindFreePort } from "../scripts/free-port.js";
import { Changes } from "./waiting.js";
import { Wire } from "./wire.js";

/** Returns `{ host, port, address, close }`. The server ends with the test `t`. */
export async function listen(t, server, { host = "127.0.0.1", port = 0 }) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  await once(server.listen({ host, port }), "listening");
  port = server.address().port;
  const close = async () => {
    const closed = new Promise((resolve) => server.close(resolve));
    for (const socket of sockets) socket.destroy();
    await closed;
  };
  t.teardown(close);
  return { host, port, address: net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`, close };
}

/**
 * A backend that does nothing by itself. `accept()` gives its next connection as a `Wire`, and `connections` lists
 * all that it ever had.
 */
export async function startRawBackend(t, options = {}) {
  const connections = [];
  const changes = new Changes();
  let accepted = 0;
  const server = net.createServer({ allowHalfOpen: true }, (socket) => {
    const wire = new Wire(socket);
    connections.push(wire);
    options.onConnection?.(wire);
    changes.notify();
  });
  const next = () => (accepted < connections.length ? connections[accepted++] : undefined);
  const accept = () => changes.until(next, "a connection to the backend");
  return { ...(await listen(t, server, options)), connections, accept };
}

/**
 * An ordinary app on `node:http`. It answers each request with its `name`, unless given a `handler`, and records it
 * in `requests` as `{ method, target, headers, body }`. It echoes WebSocket messages, and `webSockets` is its server.
 */
export async function startApp(t, { name = "app", handler, ...options } = {}) {
  const requests = [];
  const answer = (request, response) => {
    const pieces = [];
    request.on("data", (piece) => pieces.push(piece));
    request.on("end", () => {
      const { method, url: target, headers } = request;
      requests.push({ method, target, headers, body: Buffer.concat(pieces).toString("latin1") });
      response.end(name);
    });
  };
  const server = http.createServer({ keepAliveTimeout: 0, maxHeaderSize: 1024 * 1024 }, handler ?? answer);
  const webSockets = new WebSocketServer({ server, perMessageDeflate: true });
  webSockets.on("connection", (socket) => {
    socket.on("message", (data, binary) => socket.send(data, { binary }));
    socket.on("error", () => socket.terminate());
  });
  return { ...(await listen(t, server, options)), name, requests, server, webSockets };
}

/**
 * An address that refuses connections. The port is bound and not listened on, so nothing else can take it until
 * `release()` or the end of the test.
 */
export function closedPort(t) {
  const { port, handle } = bindFreePort();
  let released;
  const release = () => (released ??= new Promise((resolve) => handle.close(resolve)));
  t.teardown(release);
  return { host: "127.0.0.1", port, address: `127.0.0.1:${port}`, release };
}

// A chat room that runs as several instances behind one route:
//
//   node examples/chat/server.js --port 3001 --name amber
//   node examples/chat/server.js --port 3002 --name teal --peer 127.0.0.1:3001
//
// Each instance after the first links to one earlier instance, and passes on what it hears.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { parseArgs } from "node:util";
import { WebSocket, WebSocketServer } from "ws";
import { Room } from "./room.js";

const PEER_PATH = "/peer";
const MAX_FRAME = 16 * 1024;
const RELINK_MS = 500;
const GOODBYE_MS = 500;

const { values: options } = parseArgs({
  options: {
    port: { type: "string", default: process.env.PORT ?? "3000" },
    host: { type: "string", default: "127.0.0.1" },
    name: { type: "string", default: `chat-${process.pid}` },
    peer: { type: "string" },
  },
});

const asset = (file, type) => ({ body: readFileSync(new URL(file, import.meta.url)), type: `${type}; charset=utf-8` });
const ASSETS = new Map([
  ["/", asset("page.html", "text/html")],
  ["/page.js", asset("page.js", "text/javascript")],
]);
const NOT_FOUND = { body: Buffer.from("Not found\n"), type: "text/plain", status: 404 };

const room = new Room(options.name);

const server = createServer((request, response) => {
  const { body, type, status = 200 } = ASSETS.get(request.url.split("?")[0]) ?? NOT_FOUND;
  response.writeHead(status, {
    "Content-Type": type,
    "Content-Length": body.length,
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src data:",
    "X-Instance": encodeURIComponent(options.name),
  });
  response.end(body);
});

const webSockets = new WebSocketServer({ server, maxPayload: MAX_FRAME });
webSockets.on("connection", (socket, { url, headers }) => {
  socket.on("error", () => socket.terminate());
  // Whatever came through a router or from a browser is a visitor, whichever path it asked for.
  if (url === PEER_PATH && !headers["x-forwarded-for"] && !headers.origin) room.addPeer(socket);
  else room.addVisitor(socket);
});
webSockets.on("error", (error) => {
  console.error(`${error.message}\nChoose another --port.`);
  process.exit(1);
});

function link(onOpen) {
  const socket = new WebSocket(`ws://${options.peer}${PEER_PATH}`);
  socket.on("open", () => {
    room.addPeer(socket);
    onOpen();
  });
  socket.on("error", () => {});
  socket.on("close", () => setTimeout(link, RELINK_MS, onOpen).unref());
}

function stop() {
  for (const socket of webSockets.clients) socket.close(1001, "this instance is stopping");
  server.close(() => process.exit(0));
  setTimeout(() => process.exit(0), GOODBYE_MS);
}

process.on("SIGINT", stop).on("SIGTERM", stop).on("disconnect", stop);
await once(server.listen(Number(options.port), options.host), "listening");
const { port } = server.address();
console.log(`${options.name} is listening on port ${port}`);
if (options.peer) await new Promise(link);
// Under `router2g demo`, which may have gone meanwhile.
process.send?.({ port }, (error) => error && stop());

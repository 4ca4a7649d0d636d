// The app behind thor: a WebSocket echo.
import { createServer } from "node:http";
import { WebSocketServer } from "ws";
import { objectionTo, serve } from "./app.js";

const counts = { connections: 0, messages: 0, mostOpen: 0 };
const sockets = new WebSocketServer({ noServer: true });
const server = createServer((_request, response) => response.writeHead(426).end());

/** @param {import("ws").WebSocket} socket */
function echo(socket) {
  counts.connections++;
  counts.mostOpen = Math.max(counts.mostOpen, sockets.clients.size);
  socket.on("error", () => socket.terminate());
  socket.on("message", (message, binary) => {
    counts.messages++;
    socket.send(message, { binary });
  });
}

server.on("upgrade", (request, socket, head) => {
  if (!objectionTo(request)) return sockets.handleUpgrade(request, socket, head, echo);
  socket.on("error", () => socket.destroy());
  socket.end("HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
});

serve(server, counts);

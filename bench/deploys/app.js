// The app behind the deploy scenarios. It closes nothing in good order, so any clean close is the proxy's work.
import { createServer } from "node:http";
import { WebSocketServer } from "ws";
import { serveCommands } from "../harness/commands.js";
import { SplitWriter } from "../../testkit/load/split-writer.js";
import { DEFLATE, Peer, Counters } from "../../testkit/load/peer.js";

/** So that requests are under way whenever something happens. */
const LONGEST_DELAY_MS = 30;

const counters = new Counters();
/** @type {Set<Peer>} */
const peers = new Set();
const sockets = new WebSocketServer({ noServer: true, clientTracking: false, perMessageDeflate: DEFLATE });

const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
  setTimeout(() => request.pipe(response), Math.random() * LONGEST_DELAY_MS);
});

server.on("upgrade", (request, connection, head) => {
  const script = JSON.parse(new URL(request.url, "http://app").searchParams.get("script"));
  const splitters = script.manner === "stuttering" ? [new SplitWriter(connection)] : [];
  sockets.handleUpgrade(request, splitters[0] ?? connection, head, async (socket) => {
    const peer = new Peer(socket, { side: "app", script, counters, splitters });
    peers.add(peer);
    await peer.ended;
    peers.delete(peer);
  });
});

const report = () => ({ ...counters, open: peers.size });

process.on("SIGTERM", () => {
  console.log(JSON.stringify({ answer: report() }));
  process.exit(0);
});

server.listen({ host: "127.0.0.1", port: Number(process.env.PORT), backlog: 4096 });
await serveCommands({
  report,
  hurry: () => peers.forEach((peer) => peer.hurry()),
  closeIdle: () => server.closeIdleConnections(),
});

import { once } from "node:events";
import { connect, createServer } from "node:net";
import t from "tap";
import { readInTurns } from "#lib/registry/bus/read-in-turns";

const MESSAGE = `MSG a 1 1000\r\n${"x".repeat(1000)}\r\n`;
const FLOOD = Buffer.from(MESSAGE.repeat(4000));

/** Reads a flood, slowly at first, and says how much was in memory by the end of the slow part. */
async function readFlood(t, readAheadAfter) {
  const server = createServer((peer) => peer.on("error", () => {}).write(FLOOD)).listen(0, "127.0.0.1");
  await once(server, "listening");
  const socket = connect(server.address().port, "127.0.0.1");
  t.teardown(() => socket.destroy() && server.close());
  const chunks = [];
  socket.on("data", (chunk) => chunks.push(chunk));
  const slices = [];
  let [length, readAhead] = [0, 0];
  for await (const slice of readInTurns(socket, chunks, readAheadAfter)) {
    if (slices.push(slice) <= 100) {
      for (const until = performance.now() + 0.5; performance.now() <= until;);
      readAhead = socket.bytesRead - length;
    }
    if ((length += slice.length) === FLOOD.length) break;
  }
  t.ok(Buffer.concat(slices).equals(FLOOD), "every byte comes, in order");
  t.ok(slices.every((slice) => slice.length < 4096));
  return readAhead;
}

t.test("a backlog of the bus waits at the server", async (t) => {
  t.ok((await readFlood(t, Infinity)) < 300_000);
});

t.test("one that lasts is taken into memory, before the server gives the router up", async (t) => {
  t.ok((await readFlood(t, 0)) > 1_000_000);
});

t.test("a trickle that is left to gather still comes whole, though nothing follows it", async (t) => {
  const server = createServer({ noDelay: true }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const socket = connect({ port: server.address().port, host: "127.0.0.1", readableHighWaterMark: 1 });
  const [peer] = await once(server, "connection");
  t.teardown(() => peer.destroy() && socket.destroy() && server.close());
  const chunks = [];
  socket.on("data", (chunk) => chunks.push(chunk));
  const sent = Array.from({ length: 70 }, (_, index) => `${index}\n`);
  const received = [];
  peer.write(sent[0]);
  for await (const slice of readInTurns(socket, chunks)) {
    if (received.push(slice.toString()) === sent.length) break;
    peer.write(sent[received.length]);
  }
  t.strictSame(received, sent);
});

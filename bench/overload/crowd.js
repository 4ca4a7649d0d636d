// Clients that are a burden. Each that the router closes comes back at once.
import { once } from "node:events";
import { connect } from "node:net";
import { recordHello } from "../../testkit/wire.js";
import { serveCommands } from "../harness/commands.js";

const DRIBBLE_EVERY_MS = 1000;
const WAVE = 100;
const RETURN_AFTER_MS = 10;

let closed = 0;
let answered = 0;

function open(port) {
  return connect({ host: "127.0.0.1", port }).on("error", () => {});
}

async function dribble({ host, port, count }) {
  const sockets = new Set();
  const join = () => {
    const socket = open(port).resume();
    sockets.add(socket);
    socket.write(`GET / HTTP/1.1\r\nHost: ${host}\r\nX-Slow: `);
    socket.on("close", () => {
      closed++;
      sockets.delete(socket);
      setTimeout(join, RETURN_AFTER_MS);
    });
    return once(socket, "connect").catch(() => {});
  };
  for (let left = count; left > 0; left -= WAVE) await Promise.all(Array.from({ length: Math.min(left, WAVE) }, join));
  setInterval(() => sockets.forEach((socket) => socket.write("a")), DRIBBLE_EVERY_MS);
}

/**
 * Waves of clients connect, and then all say hello at once. They leave at the answer, by when the router has done a
 * handshake's costly part and they have done none of it, so one process can keep a worker busy.
 */
async function storm({ host, port, count }) {
  const hello = await recordHello(host);
  const shakeHands = (socket) =>
    new Promise((resolve) => {
      socket.on("close", resolve).write(hello);
      socket.once("data", (bytes) => {
        if (bytes[0] === hello[0]) answered++;
        socket.resetAndDestroy();
      });
    });
  const connectWave = () => Array.from({ length: count }, () => open(port));
  void (async () => {
    for (let wave = connectWave(); ;) {
      const done = Promise.all(wave.filter((socket) => !socket.destroyed).map(shakeHands));
      wave = connectWave();
      await done;
    }
  })();
}

await serveCommands({ dribble, storm, report: () => ({ closed, answered }) });

import { once } from "node:events";
import WebSocket from "ws";
import { startApp } from "./backends.js";
import { eventually, within } from "./waiting.js";

/** An app that also has `open()`, its number of WebSockets, and `closes`, the code of each that has ended. */
export async function startCountingApp(t, options) {
  const app = await startApp(t, options);
  const closes = [];
  app.webSockets.on("connection", (socket) => socket.on("close", (code) => closes.push(code)));
  return { ...app, closes, open: () => app.webSockets.clients.size };
}

/** Opens `count` WebSockets at once. With `comesBack`, each that is closed with 1012 is replaced at once. */
export async function openCrowd(t, daemon, host, count, { comesBack = false, headers } = {}) {
  const sockets = new Set();
  const closes = [];
  async function open() {
    const socket = new WebSocket(`ws://127.0.0.1:${daemon.port}`, { headers: { Host: host, ...headers } });
    sockets.add(socket);
    socket.on("close", (code) => {
      sockets.delete(socket);
      closes.push(code);
      if (comesBack && code === 1012) open().catch(() => {});
    });
    await once(
      socket.on("error", () => {}),
      "open",
    );
  }
  t.teardown(() => sockets.forEach((socket) => socket.terminate()));
  await within(Promise.all(Array.from({ length: count }, open)), "the WebSockets to open");
  return { sockets, closes, closed: (least) => eventually(() => closes.length >= least, `${least} closes`) };
}

import { once } from "node:events";
import WebSocket from "ws";
import { eventually, within } from "./waiting.js";

/**
 * A WebSocket to an app that echoes. It sends the next numbered message whenever one comes back, and notes the first that is
 * not what it sent. `tls` holds options of `tls.connect`.
 */
export async function openChatter(t, daemon, host, tls) {
  const url = tls ? `wss://127.0.0.1:${daemon.tlsPort}` : `ws://127.0.0.1:${daemon.port}`;
  const trust = tls && { ca: daemon.certificate.ca, servername: "localhost", ...tls };
  const socket = new WebSocket(url, { headers: { Host: host }, ...trust });
  const chatter = { socket, echoed: 0, fault: null, closed: once(socket, "close").then(([code]) => code) };
  const message = () => `${chatter.echoed} `.repeat(1 + ((chatter.echoed * 997) % 3000));
  socket.on("message", (data) => {
    if (String(data) !== message()) chatter.fault ??= `message ${chatter.echoed} came back changed`;
    chatter.echoed++;
    setTimeout(() => socket.readyState === socket.OPEN && socket.send(message()), 10);
  });
  t.teardown(() => socket.terminate());
  await within(once(socket, "open"), "a WebSocket");
  socket.send(message());
  return chatter;
}

/** Waits until each has had more messages back, and throws if any was wrong. */
export async function allTalk(chatters) {
  const goals = chatters.map(({ echoed }) => echoed + 2);
  await eventually(() => chatters.every(({ echoed }, index) => echoed >= goals[index]), "echoes");
  const fault = chatters.find(({ fault }) => fault)?.fault;
  if (fault) throw new Error(fault);
}

import { once } from "node:events";
import WebSocket from "ws";
import { Counters, Peer } from "./load/peer.js";
import { eventually, within } from "./waiting.js";

let opened = 0;

/** A WebSocket that keeps sending checked messages to an app that echoes. `tls` holds options of `tls.connect`. */
export async function openChatter(t, daemon, host, tls) {
  const url = tls ? `wss://127.0.0.1:${daemon.tlsPort}` : `ws://127.0.0.1:${daemon.port}`;
  const trust = tls && { ca: daemon.certificate.ca, servername: "localhost", ...tls };
  const socket = new WebSocket(url, { headers: { Host: host }, ...trust });
  const closed = new Promise((resolve) => socket.on("close", resolve));
  t.teardown(() => socket.terminate());
  await within(once(socket, "open"), "a WebSocket");
  const script = { id: opened++, manner: "ordinary", everyMs: 40, isEchoed: true };
  const counters = new Counters();
  return { socket, closed, counters, peer: new Peer(socket, { side: "client", script, counters }) };
}

/** Waits until a message sent from now on has come back on each, and throws if any was wrong. */
export async function allTalk(chatters) {
  const sent = chatters.map(({ peer }) => peer.sent);
  await eventually(() => {
    const [fault] = chatters.flatMap(({ counters }) => Object.keys(counters.faults));
    if (fault) throw new Error(fault);
    return chatters.every(({ peer }, index) => peer.answered > sent[index]);
  }, "echoes");
}

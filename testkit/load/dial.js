import { connect } from "node:net";
import { connect as connectTls, createSecureContext } from "node:tls";
import { WebSocket } from "ws";
import { SplitWriter } from "./split-writer.js";
import { DEFLATE, Peer } from "./peer.js";

export const TIMEOUT_MS = 30_000;

/** @typedef {{host: string, port: number, tlsPort?: number, ca?: string}} Address With no `tlsPort`, all is plain. */

let secureContext;

/**
 * @param {Address} address
 * @param {boolean} wantsTls
 * @param {(layer: import("node:stream").Duplex) => import("node:stream").Duplex} [wrap] gets TCP, and then TLS
 * @returns {import("node:stream").Duplex}
 */
export function dial({ host, port, tlsPort, ca }, wantsTls, wrap = (layer) => layer) {
  const isTls = wantsTls && tlsPort !== undefined;
  const socket = wrap(connect({ host: "127.0.0.1", port: isTls ? tlsPort : port, noDelay: true }));
  if (!isTls) return socket;
  secureContext ??= createSecureContext({ ca, minVersion: "TLSv1.3" });
  return wrap(connectTls({ socket, servername: host, secureContext }));
}

/**
 * Odd ids use TLS.
 * @param {Address} address
 * @param {import("./peer.js").Script} script
 * @param {import("./peer.js").Counters} counters
 * @returns {Promise<Peer>}
 */
export function openWebSocket(address, script, counters) {
  const splitters = [];
  const splitter = (layer) => splitters[splitters.push(new SplitWriter(layer)) - 1];
  const socket = new WebSocket(`ws://${address.host}/talk?script=${encodeURIComponent(JSON.stringify(script))}`, {
    createConnection: () => dial(address, script.id % 2 === 1, script.manner === "stuttering" ? splitter : undefined),
    perMessageDeflate: script.manner === "compressed" && DEFLATE,
  });
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => socket.terminate(), TIMEOUT_MS);
    socket.on("error", (error) => {
      clearTimeout(timer);
      reject(error);
    });
    socket.on("open", () => {
      clearTimeout(timer);
      resolve(new Peer(socket, { side: "client", script, counters, splitters }));
    });
  });
}

import { createHash } from "node:crypto";
import { formatHead, toBytes } from "./messages.js";

export const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 };
const MASK = Buffer.from([0x5a, 0x01, 0xc3, 0x7e]);

export const WEBSOCKET_OFFER = {
  Connection: "Upgrade",
  Upgrade: "websocket",
  "Sec-WebSocket-Version": "13",
  "Sec-WebSocket-Key": Buffer.from("sixteen bytes...").toString("base64"),
};

/** The head with which a backend accepts the handshake `request`. */
export function switchingProtocols(request, fields) {
  const accept = createHash("sha1")
    .update(`${request.fields.get("sec-websocket-key")}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
    .digest("base64");
  const upgrade = { Connection: "Upgrade", Upgrade: "websocket", "Sec-WebSocket-Accept": accept };
  return formatHead("HTTP/1.1 101 Switching Protocols", { ...upgrade, ...fields });
}

function encodeLength(length) {
  if (length < 126) return Buffer.from([length]);
  if (length < 0x10000) return Buffer.from([126, length >> 8, length & 0xff]);
  const bytes = Buffer.alloc(9, 127);
  bytes.writeBigUInt64BE(BigInt(length), 1);
  return bytes;
}

/** A frame as a server sends it, in Latin-1 text. */
export function serverFrame(payload, { opcode = OPCODE.binary, fin = true, masked = false } = {}) {
  const data = toBytes(payload);
  const length = encodeLength(data.length);
  if (masked) length[0] |= 0x80;
  const rest = masked ? [MASK, data.map((byte, at) => byte ^ MASK[at % 4])] : [data];
  return Buffer.concat([Buffer.from([(fin ? 0x80 : 0) | opcode]), length, ...rest]).toString("latin1");
}

export function clientFrame(payload, options) {
  return serverFrame(payload, { ...options, masked: true });
}

export async function assertPasses(t, from, to, bytes, message) {
  from.write(bytes);
  t.ok((await to.read(bytes.length)) === bytes, message);
}

export async function assertOpen(t, { client, peer }) {
  await assertPasses(t, client, peer, clientFrame("up"), "a frame reaches the backend");
  await assertPasses(t, peer, client, serverFrame("down"), "a frame reaches the client");
}

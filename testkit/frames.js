import { createHash } from "node:crypto";
import { formatHead, toBytes } from "./messages.js";

export const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 };
/** The opcode and RSV1 bit of a compressed message's first frame. */
export const COMPRESSED = 0x40 | OPCODE.binary;
/** 1000, with a reason that tells it from a proxy's. */
export const PLANNED_CLOSE = Buffer.from("\x03\xe8planned", "latin1");
/** The code of a WebSocket that ends with no close frame. */
export const ABNORMAL_CLOSURE = 1006;
const NO_STATUS = 1005;
const NOTHING = Buffer.alloc(0);
const LONGEST_HEAD = 14;
const LONGEST_PAYLOAD = 1 << 20;
/** Below this, a loop is faster than a call into Node. */
const SHORT_COPY = 100;

export const WEBSOCKET_OFFER = {
  Connection: "Upgrade",
  Upgrade: "websocket",
  "Sec-WebSocket-Version": "13",
  "Sec-WebSocket-Key": Buffer.from("sixteen bytes...").toString("base64"),
};

const acceptOf = (key) => createHash("sha1").update(`${key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");

export const WEBSOCKET_ACCEPT = acceptOf(WEBSOCKET_OFFER["Sec-WebSocket-Key"]);

/** The head with which a backend accepts the handshake `request`. */
export function switchingProtocols(request, fields) {
  const accept = acceptOf(request.fields.get("sec-websocket-key"));
  const upgrade = { Connection: "Upgrade", Upgrade: "websocket", "Sec-WebSocket-Accept": accept };
  return formatHead("HTTP/1.1 101 Switching Protocols", { ...upgrade, ...fields });
}

/** @type {(payload: Buffer) => number | undefined} nothing for a planned close */
export function closeCodeOf(payload) {
  if (payload.equals(PLANNED_CLOSE)) return undefined;
  return payload.length < 2 ? NO_STATUS : payload.readUInt16BE(0);
}

/** @type {(source: Buffer, start: number, end: number, target: Buffer, at: number) => void} */
export function copy(source, start, end, target, at) {
  if (end - start >= SHORT_COPY) source.copy(target, at, start, end);
  else for (let from = start; from < end; from++) target[at++] = source[from];
}

/** @type {(bytes: Buffer, start: number, end: number) => void} the key is the four bytes before `start` */
function toggleMask(bytes, start, end) {
  for (let at = start; at < end; at++) bytes[at] ^= bytes[start - 4 + ((at - start) & 3)];
}

/** Frames by the thousand in one buffer. `ws` would spend more on a message than a whole check may. */
export class FrameWriter {
  #bytes = NOTHING;
  #length = 0;
  #isMasking;
  #key = 1;

  /** @param {"client" | "app"} side */
  constructor(side) {
    this.#isMasking = side === "client";
  }

  /** @type {(opcode: number, isFinal: boolean, source: Buffer, start?: number, end?: number) => void} */
  add(opcode, isFinal, source, start = 0, end = source.length) {
    const size = end - start;
    const bytes = this.#withRoomFor(LONGEST_HEAD + size);
    let at = this.#length;
    bytes[at++] = (isFinal ? 0x80 : 0) | opcode;
    bytes[at++] = (this.#isMasking ? 0x80 : 0) | (size < 126 ? size : size < 0x10000 ? 126 : 127);
    if (size >= 0x10000) at = bytes.writeBigUInt64BE(BigInt(size), at);
    else if (size >= 126) at = bytes.writeUInt16BE(size, at);
    if (this.#isMasking) at = bytes.writeInt32BE((this.#key = (Math.imul(this.#key, 1664525) + 1013904223) | 0), at);
    copy(source, start, end, bytes, at);
    if (this.#isMasking) toggleMask(bytes, at, at + size);
    this.#length = at + size;
  }

  /** @returns {Buffer} the frames that were added since the last time */
  take() {
    const taken = this.#bytes.subarray(0, this.#length);
    this.#bytes = NOTHING;
    this.#length = 0;
    return taken;
  }

  /** @type {(size: number) => Buffer} */
  #withRoomFor(size) {
    const needed = this.#length + size;
    if (needed <= this.#bytes.length) return this.#bytes;
    const larger = Buffer.allocUnsafe(Math.max(needed, 2 * this.#bytes.length, 256));
    this.#bytes.copy(larger, 0, 0, this.#length);
    return (this.#bytes = larger);
  }
}

/** @typedef {(opcode: number, isFinal: boolean, bytes: Buffer, start: number, end: number) => void} OnFrame */

/** @type {(bytes: Buffer, at: number, isMasked: boolean, onFrame: OnFrame) => number} its end, which is past the bytes if it is not whole yet */
export function takeFrame(bytes, at, isMasked, onFrame) {
  if (at + 2 > bytes.length) return at + 2;
  const opcode = bytes[at] & 0x7f;
  const code = bytes[at + 1] & 0x7f;
  const start = at + (code < 126 ? 2 : code === 126 ? 4 : 10) + (isMasked ? 4 : 0);
  if (start > bytes.length) return start;
  const size = code < 126 ? code : code === 126 ? bytes.readUInt16BE(at + 2) : Number(bytes.readBigUInt64BE(at + 2));
  if ((opcode > OPCODE.pong && opcode !== COMPRESSED) || bytes[at + 1] >= 0x80 !== isMasked || size > LONGEST_PAYLOAD) {
    throw new Error(`a frame began with ${bytes.toString("hex", at, start)}`);
  }
  const end = start + size;
  if (end > bytes.length) return end;
  if (isMasked) toggleMask(bytes, start, end);
  onFrame(opcode, bytes[at] >= 0x80, bytes, start, end);
  return end;
}

export class FrameReader {
  #pieces = [];
  #held = 0;
  #needed = 0;
  #isMasked;
  #onFrame;

  /**
   * @param {"client" | "app"} side the one that reads
   * @param {OnFrame} onFrame
   */
  constructor(side, onFrame) {
    this.#isMasked = side === "app";
    this.#onFrame = onFrame;
  }

  /** @param {Buffer} piece */
  add(piece) {
    this.#pieces.push(piece);
    if ((this.#held += piece.length) < this.#needed) return;
    const bytes = this.#pieces.length === 1 ? piece : Buffer.concat(this.#pieces);
    let [at, end] = [0, 0];
    while ((end = takeFrame(bytes, at, this.#isMasked, this.#onFrame)) <= bytes.length) at = end;
    this.#needed = end - at;
    this.#held = bytes.length - at;
    this.#pieces = this.#held > 0 ? [bytes.subarray(at)] : [];
  }
}

/** A frame as a server sends it, in Latin-1 text. */
export function serverFrame(payload, { opcode = OPCODE.binary, fin = true, masked = false } = {}) {
  const frames = new FrameWriter(masked ? "client" : "app");
  frames.add(opcode, fin, toBytes(payload));
  return frames.take().toString("latin1");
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

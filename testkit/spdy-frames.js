import { constants, deflateRawSync, deflateSync, inflateSync } from "node:zlib";
import transport from "spdy-transport";
import { uint32 } from "./http2-frames.js";
import { toBytes } from "./messages.js";

export const TYPE = { open: 1, reply: 2, reset: 3, settings: 4, ping: 6, goAway: 7, headers: 8, windowUpdate: 9 };
export const RESET = { protocol: 1, invalid: 2, refused: 3, cancel: 5, internal: 6, flowControl: 7, closed: 9 };
export const GO_AWAY = { ok: 0, protocol: 1, internal: 2 };
export const SETTING = { streams: 4, window: 7 };
export const FIN = 1;

const ZLIB = { dictionary: transport.protocol.spdy.dictionary[3], finishFlush: constants.Z_SYNC_FLUSH };

/** A number stands for its 32 bits. */
function join(parts) {
  return Buffer.concat(parts.map((part) => (typeof part === "number" ? uint32(part) : toBytes(part))));
}

export function controlHead(type, flags, length) {
  return join([0x80030000 + type, flags * 2 ** 24 + length]);
}

export function control(type, flags, ...parts) {
  const payload = join(parts);
  return join([controlHead(type, flags, payload.length), payload]);
}

export function data(id, flags, payload = "") {
  return join([id, flags * 2 ** 24 + payload.length, payload]);
}

/** Each `[name, value]` as it is, whatever bytes it holds. */
export function plainBlock(pairs) {
  return join([pairs.length, ...pairs.flat().flatMap((text) => [`${text}`.length, `${text}`])]);
}

/** The header blocks of one client's connection. */
export class Compression {
  #sent;
  #received = [];
  #inflated = 0;

  /** Each block refers back to the ones before it, as it would in one zlib stream. */
  deflate(plain) {
    const block = this.#sent ? deflateRawSync(plain, { ...ZLIB, dictionary: this.#sent }) : deflateSync(plain, ZLIB);
    this.#sent = Buffer.concat([this.#sent ?? ZLIB.dictionary, plain]).subarray(-32 * 1024);
    return block;
  }

  /** Returns `[name, value]` pairs. The stream is inflated from its start, so that zlib judges all of it. */
  inflate(block) {
    this.#received.push(block);
    const plain = inflateSync(Buffer.concat(this.#received), ZLIB).subarray(this.#inflated);
    this.#inflated += plain.length;
    let at = 4;
    const text = () => plain.toString("latin1", at + 4, (at += 4 + plain.readUInt32BE(at)));
    const pairs = Array.from({ length: plain.readUInt32BE(0) }, () => [text(), text()]);
    if (at !== plain.length) throw new Error("a header block's lengths do not add up");
    return pairs;
  }
}

/** Returns a function that takes bytes, and calls `onFrame({ type, flags, id, payload })`. DATA has no type. */
export function frameReader(onFrame) {
  let rest = Buffer.alloc(0);
  return (piece) => {
    rest = rest.length === 0 ? piece : Buffer.concat([rest, piece]);
    for (let end; rest.length >= 8 && rest.length >= (end = 8 + rest.readUIntBE(5, 3)); rest = rest.subarray(end)) {
      const flags = rest[4];
      if (rest[0] < 0x80) onFrame({ flags, id: rest.readUInt32BE(0), payload: rest.subarray(8, end) });
      else if (rest.readUInt16BE(0) !== 0x8003) throw new Error("a control frame is not of version 3");
      else {
        // A frame of an unknown type may be too short to name a stream.
        const id = end < 12 ? 0 : rest.readUInt32BE(8);
        onFrame({ type: rest.readUInt16BE(2), flags, id, payload: rest.subarray(12, end) });
      }
    }
  };
}

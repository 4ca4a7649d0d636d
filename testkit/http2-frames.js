import { toBytes } from "./messages.js";

export const PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
export const FRAME = {
  data: 0,
  headers: 1,
  priority: 2,
  reset: 3,
  settings: 4,
  ping: 6,
  goAway: 7,
  windowUpdate: 8,
  continuation: 9,
};
export const FLAG = { endStream: 0x1, ack: 0x1, endHeaders: 0x4, padded: 0x8, priority: 0x20 };
export const SETTING = { tableSize: 1, streams: 3, window: 4, headSize: 6, extendedConnect: 8 };
export const MAX_PAYLOAD = 16_384;

export function uint32(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

export function frame(type, flags, id, payload = "") {
  const head = Buffer.from([0, 0, 0, type, flags]);
  head.writeUIntBE(payload.length, 0, 3);
  return Buffer.concat([head, uint32(id), toBytes(payload)]);
}

/** `values` maps a setting's number to its value. */
export function settingsFrame(values = {}) {
  const entries = Object.entries(values).flatMap(([id, value]) => [Buffer.of(0, id), uint32(value)]);
  return frame(FRAME.settings, 0, 0, Buffer.concat(entries));
}

/** RFC 7541 §5.1. `pattern` fills the first byte above its low `bits`. */
export function hpackInteger(value, bits, pattern = 0) {
  const full = 2 ** bits - 1;
  if (value < full) return Buffer.of(pattern | value);
  const bytes = [pattern | full];
  for (value -= full; value >= 0x80; value >>= 7) bytes.push(0x80 | (value & 0x7f));
  return Buffer.from([...bytes, value]);
}

export function hpackString(text) {
  return Buffer.concat([hpackInteger(text.length, 7), toBytes(text)]);
}

/** Each `[name, value]` as a plain literal, whatever bytes it holds. */
export function fieldBlock(pairs) {
  return Buffer.concat(pairs.flatMap(([name, value]) => [Buffer.of(0), hpackString(name), hpackString(`${value}`)]));
}

/** HEADERS, and as many CONTINUATION frames as the block needs. */
export function headFrames(id, block, ends) {
  const frames = [];
  for (let at = 0; at === 0 || at < block.length; at += MAX_PAYLOAD) {
    const flags = (at === 0 && ends ? FLAG.endStream : 0) | (at + MAX_PAYLOAD >= block.length ? FLAG.endHeaders : 0);
    frames.push(frame(at === 0 ? FRAME.headers : FRAME.continuation, flags, id, block.subarray(at, at + MAX_PAYLOAD)));
  }
  return Buffer.concat(frames);
}

/** Returns a function that takes bytes, and calls `onFrame(type, flags, id, payload)` for each frame they complete. */
export function frameReader(onFrame) {
  let rest = Buffer.alloc(0);
  return (piece) => {
    rest = rest.length === 0 ? piece : Buffer.concat([rest, piece]);
    for (let end; rest.length >= 9 && rest.length >= (end = 9 + rest.readUIntBE(0, 3)); rest = rest.subarray(end)) {
      onFrame(rest[3], rest[4], rest.readUInt32BE(5), rest.subarray(9, end));
    }
  };
}

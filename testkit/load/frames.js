// WebSocket frames by the thousand in one buffer. `ws` would spend more on a message than the whole check may.
import { OPCODE } from "../frames.js";

const LONGEST_HEAD = 14;
const LONGEST_PAYLOAD = 1 << 20;
/** Below this, a loop is faster than a call into Node. */
const SHORT_COPY = 100;

/** @type {(source: Buffer, start: number, end: number, target: Buffer, at: number) => void} */
export function copy(source, start, end, target, at) {
  if (end - start >= SHORT_COPY) source.copy(target, at, start, end);
  else for (let from = start; from < end; from++) target[at++] = source[from];
}

/** @type {(bytes: Buffer, start: number, end: number) => void} the key is the four bytes before `start` */
function toggleMask(bytes, start, end) {
  for (let at = start; at < end; at++) bytes[at] ^= bytes[start - 4 + ((at - start) & 3)];
}

export class FrameWriter {
  #bytes = Buffer.allocUnsafe(256);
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
    const taken = Buffer.from(this.#bytes.subarray(0, this.#length));
    this.#length = 0;
    return taken;
  }

  /** @type {(size: number) => Buffer} */
  #withRoomFor(size) {
    const needed = this.#length + size;
    if (needed > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], 2 * needed);
    return this.#bytes;
  }
}

/** @typedef {(opcode: number, isFinal: boolean, bytes: Buffer, start: number, end: number) => void} OnFrame */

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
    let at = 0;
    for (let end; (end = this.#readFrame(bytes, at)) <= bytes.length; at = end);
    this.#held = bytes.length - at;
    this.#pieces = this.#held > 0 ? [bytes.subarray(at)] : [];
  }

  /** @type {(bytes: Buffer, at: number) => number} where it ends, which is past the bytes if it is not whole yet */
  #readFrame(bytes, at) {
    this.#needed = 0;
    if (at + 2 > bytes.length) return at + 2;
    const first = bytes[at];
    const code = bytes[at + 1] & 0x7f;
    const start = at + (code < 126 ? 2 : code === 126 ? 4 : 10) + (this.#isMasked ? 4 : 0);
    if (start > bytes.length) return start;
    const size = code < 126 ? code : code === 126 ? bytes.readUInt16BE(at + 2) : Number(bytes.readBigUInt64BE(at + 2));
    const opcode = first & 0x7f;
    if (opcode > OPCODE.pong || bytes[at + 1] >= 0x80 !== this.#isMasked || size > LONGEST_PAYLOAD) {
      throw new Error(`a frame began with ${bytes.toString("hex", at, start)}`);
    }
    const end = start + size;
    this.#needed = end - at;
    if (end > bytes.length) return end;
    if (this.#isMasked) toggleMask(bytes, start, end);
    this.#onFrame(opcode, first >= 0x80, bytes, start, end);
    return end;
  }
}

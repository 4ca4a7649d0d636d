// WebSocket messages that check themselves: a checksum of the rest, the id of their stream, their number, and filler.
import { createHash } from "node:crypto";
import { OPCODE } from "../frames.js";
import { copy } from "./frames.js";

const [STREAM, NUMBER] = [4, 8];
export const HEADER_LENGTH = 12;
export const LONGEST_MESSAGE = 200_000;
/** Text, so that it compresses. */
const FILLER = Buffer.from(createHash("shake256", { outputLength: 1 << 17 }).digest("hex"));
/** A prime, so that a message does not compress to a reference to the one before it. */
const FILLER_STEP = 7919;

const draft = Buffer.alloc(LONGEST_MESSAGE);

/** @type {(bytes: Buffer, start: number, end: number) => number} FNV-1a */
function checksumOf(bytes, start, end) {
  let sum = 0x811c9dc5 | 0;
  for (let at = start; at < end; at++) sum = Math.imul(sum ^ bytes[at], 0x01000193);
  return sum;
}

/** Makes the messages of one stream. */
export class MessageWriter {
  count = 0;

  /** @param {number} stream */
  constructor(stream) {
    this.stream = stream;
  }

  /** @type {(target: Buffer, length: number, extra?: Buffer) => Buffer} `extra` follows the header */
  write(target, length, extra) {
    const from = ((this.stream + this.count) * FILLER_STEP) % (FILLER.length - length);
    target.writeUInt32BE(this.stream, STREAM);
    target.writeUInt32BE(this.count++, NUMBER);
    copy(FILLER, from, from + length - HEADER_LENGTH, target, HEADER_LENGTH);
    extra?.copy(target, HEADER_LENGTH);
    target.writeInt32BE(checksumOf(target, STREAM, length), 0);
    return target;
  }

  /** @type {(frames: import("./frames.js").FrameWriter, length: number, fragments?: number) => void} */
  addTo(frames, length, fragments = 1) {
    this.write(draft, length);
    for (let fragment = 1, start = 0; fragment <= fragments; fragment++) {
      const end = Math.floor((length * fragment) / fragments);
      frames.add(fragment === 1 ? OPCODE.binary : OPCODE.continuation, fragment === fragments, draft, start, end);
      start = end;
    }
  }
}

/** Throws unless the messages of one stream come whole, once and in order. */
export class MessageCheck {
  count = 0;
  #fragments = [];

  /** @param {number} stream */
  constructor(stream) {
    this.stream = stream;
  }

  /** @type {import("./frames.js").OnFrame} */
  addFrame(opcode, isFinal, bytes, start, end) {
    const expected = this.#fragments.length > 0 ? OPCODE.continuation : OPCODE.binary;
    if (opcode !== expected) throw new Error(`a message had the opcode ${opcode}`);
    if (isFinal && opcode === OPCODE.binary) return this.add(bytes, start, end);
    this.#fragments.push(bytes.subarray(start, end));
    if (isFinal) this.add(Buffer.concat(this.#fragments.splice(0)));
  }

  /** @type {(bytes: Buffer, start?: number, end?: number) => void} */
  add(bytes, start = 0, end = bytes.length) {
    const isWhole = end - start >= HEADER_LENGTH && bytes.readInt32BE(start) === checksumOf(bytes, start + STREAM, end);
    if (!isWhole) throw new Error("a message was damaged");
    if (bytes.readUInt32BE(start + STREAM) !== this.stream) throw new Error("a message was another WebSocket's");
    const number = bytes.readUInt32BE(start + NUMBER);
    if (number !== this.count)
      throw new Error(`a message was ${number < this.count ? "repeated" : "lost or overtaken"}`);
    this.count++;
  }
}

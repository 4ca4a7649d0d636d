// WebSocket messages that check themselves: a checksum of the rest, the id of their stream, their number, and filler.
import { createHash } from "node:crypto";
import { constants, deflateRawSync, inflateRawSync } from "node:zlib";
import { COMPRESSED, copy, OPCODE } from "../frames.js";

const [STREAM, NUMBER] = [4, 8];
export const HEADER_LENGTH = 12;
export const LONGEST_MESSAGE = 200_000;
/** Text, so that it compresses. */
const FILLER = Buffer.from(createHash("shake256", { outputLength: 1 << 17 }).digest("hex"));
/** A prime, so that a message does not compress to a reference to the one before it. */
const FILLER_STEP = 7919;

/** With context takeover, so that each message depends on those before it. The small window saves memory. */
export const DEFLATE = "permessage-deflate; server_max_window_bits=11";
const ZLIB = { windowBits: 11, level: 1, memLevel: 4, finishFlush: constants.Z_SYNC_FLUSH };
const FLUSH_MARK = Buffer.from([0, 0, 0xff, 0xff]);

const draft = Buffer.alloc(LONGEST_MESSAGE);

/** @type {(bytes: Buffer, start: number, end: number) => number} FNV-1a */
function checksumOf(bytes, start, end) {
  let sum = 0x811c9dc5 | 0;
  for (let at = start; at < end; at++) sum = Math.imul(sum ^ bytes[at], 0x01000193);
  return sum;
}

/** One direction of RFC 7692. Its context is the end of what has passed, which zlib takes as a dictionary. */
class Compression {
  #dictionary;

  /** @type {(message: Buffer) => Buffer} */
  deflate(message) {
    const bytes = deflateRawSync(message, { ...ZLIB, dictionary: this.#dictionary });
    this.#remember(message);
    return bytes.subarray(0, -FLUSH_MARK.length);
  }

  /** @type {(bytes: Buffer) => Buffer} */
  inflate(bytes) {
    const message = inflateRawSync(Buffer.concat([bytes, FLUSH_MARK]), { ...ZLIB, dictionary: this.#dictionary });
    this.#remember(message);
    return message;
  }

  #remember(message) {
    const size = 1 << ZLIB.windowBits;
    this.#dictionary = Buffer.concat([this.#dictionary ?? Buffer.alloc(0), message.subarray(-size)]).subarray(-size);
  }
}

/** Makes the messages of one stream. */
export class MessageWriter {
  count = 0;
  #compression;

  /** @type {(stream: number, isCompressed?: boolean) => MessageWriter} */
  constructor(stream, isCompressed) {
    this.stream = stream;
    if (isCompressed) this.#compression = new Compression();
  }

  /** @type {(frames: import("../frames.js").FrameWriter, length: number, fragments?: number) => void} */
  addTo(frames, length, fragments = 1) {
    const from = ((this.stream + this.count) * FILLER_STEP) % (FILLER.length - length);
    draft.writeUInt32BE(this.stream, STREAM);
    draft.writeUInt32BE(this.count++, NUMBER);
    copy(FILLER, from, from + length - HEADER_LENGTH, draft, HEADER_LENGTH);
    draft.writeInt32BE(checksumOf(draft, STREAM, length), 0);
    const deflated = this.#compression?.deflate(draft.subarray(0, length));
    const opcode = deflated ? COMPRESSED : OPCODE.binary;
    for (let fragment = 1, start = 0; fragment <= fragments; fragment++) {
      const end = Math.floor(((deflated?.length ?? length) * fragment) / fragments);
      frames.add(fragment === 1 ? opcode : OPCODE.continuation, fragment === fragments, deflated ?? draft, start, end);
      start = end;
    }
  }
}

/** Throws unless the messages of one stream come whole, once and in order. */
export class MessageCheck {
  count = 0;
  #fragments = [];
  #compression;
  #totals;

  /**
   * @param {number} stream
   * @param {boolean} [isCompressed]
   * @param {{messages: number, bytes: number}} [totals] to which it adds those that pass
   */
  constructor(stream, isCompressed, totals = { messages: 0, bytes: 0 }) {
    this.stream = stream;
    if (isCompressed) this.#compression = new Compression();
    this.#totals = totals;
  }

  /** @type {import("../frames.js").OnFrame} */
  addFrame(opcode, isFinal, bytes, start, end) {
    const first = this.#compression ? COMPRESSED : OPCODE.binary;
    const expected = this.#fragments.length > 0 ? OPCODE.continuation : first;
    if (opcode !== expected) throw new Error(`a message had the opcode ${opcode}`);
    if (isFinal && opcode === OPCODE.binary) return this.#add(bytes, start, end);
    this.#fragments.push(bytes.subarray(start, end));
    if (!isFinal) return;
    const payload = Buffer.concat(this.#fragments.splice(0));
    this.#add(this.#compression?.inflate(payload) ?? payload);
  }

  /** @type {(bytes: Buffer, start?: number, end?: number) => void} */
  #add(bytes, start = 0, end = bytes.length) {
    const isWhole = end - start >= HEADER_LENGTH && bytes.readInt32BE(start) === checksumOf(bytes, start + STREAM, end);
    if (!isWhole) throw new Error("a message was damaged");
    if (bytes.readUInt32BE(start + STREAM) !== this.stream) throw new Error("a message was another WebSocket's");
    const number = bytes.readUInt32BE(start + NUMBER);
    if (number !== this.count)
      throw new Error(`a message was ${number < this.count ? "repeated" : "lost or overtaken"}`);
    this.count++;
    this.#totals.messages++;
    this.#totals.bytes += end - start;
  }
}

// A message is a checksum of the rest, its WebSocket's id, its number, and some noise.
import { OPCODE } from "../../testkit/frames.js";
import { contentOf, Wrong } from "./content.js";
import { copy } from "./frames.js";

const [ID, NUMBER, NOISE] = [4, 8, 12];
export const SHORTEST_MESSAGE = NOISE;
export const LONGEST_MESSAGE = 200_000;
const STARTS = 4093;

const noise = contentOf(0, STARTS + LONGEST_MESSAGE);
const draft = Buffer.alloc(LONGEST_MESSAGE);

/** @type {(bytes: Buffer, start: number, end: number) => number} FNV-1a */
function checksumOf(bytes, start, end) {
  let sum = 0x811c9dc5 | 0;
  for (let at = start; at < end; at++) sum = Math.imul(sum ^ bytes[at], 0x01000193);
  return sum;
}

export class MessageWriter {
  count = 0;
  #id;
  #frames;

  /**
   * @param {number} id
   * @param {import("./frames.js").FrameWriter} frames
   */
  constructor(id, frames) {
    this.#id = id;
    this.#frames = frames;
  }

  /** @type {(length: number, fragments?: number) => void} */
  add(length, fragments = 1) {
    const from = this.count % STARTS;
    draft.writeUInt32BE(this.#id, ID);
    draft.writeUInt32BE(this.count++, NUMBER);
    copy(noise, from, from + length - NOISE, draft, NOISE);
    draft.writeInt32BE(checksumOf(draft, ID, length), 0);
    for (let fragment = 1, start = 0; fragment <= fragments; fragment++) {
      const end = Math.floor((length * fragment) / fragments);
      this.#frames.add(fragment === 1 ? OPCODE.binary : OPCODE.continuation, fragment === fragments, draft, start, end);
      start = end;
    }
  }
}

export class MessageCheck {
  count = 0;
  #id;
  #fragments = [];

  /** @param {number} id */
  constructor(id) {
    this.#id = id;
  }

  /** @type {import("./frames.js").OnFrame} */
  add(opcode, isFinal, bytes, start, end) {
    const isBegun = this.#fragments.length > 0;
    if (opcode !== (isBegun ? OPCODE.continuation : OPCODE.binary)) throw this.#wrong(`has the opcode ${opcode}`);
    if (isFinal && !isBegun) return this.#check(bytes, start, end);
    this.#fragments.push(bytes.subarray(start, end));
    if (!isFinal) return;
    const whole = Buffer.concat(this.#fragments.splice(0));
    this.#check(whole, 0, whole.length);
  }

  /** @type {(bytes: Buffer, start: number, end: number) => void} */
  #check(bytes, start, end) {
    const isSound = end - start >= NOISE && bytes.readInt32BE(start) === checksumOf(bytes, start + ID, end);
    if (!isSound) throw this.#wrong("is damaged");
    if (bytes.readUInt32BE(start + ID) !== this.#id) throw this.#wrong("is another WebSocket's");
    const number = bytes.readUInt32BE(start + NUMBER);
    if (number !== this.count) throw this.#wrong(`was due, and ${number} came`);
    this.count++;
  }

  /** @type {(what: string) => Wrong} */
  #wrong(what) {
    return new Wrong(`message ${this.count} ${what}`);
  }
}

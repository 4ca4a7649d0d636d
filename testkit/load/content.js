// Both ends can work out what a body holds, so each byte is compared as it comes, even in a body that is later cut.
import { KB, MB, Payload } from "../payloads.js";

export const LONGEST_BODY = 6 * MB;
const STARTS = MB - 3;
const NOISE = new Payload(1).next(STARTS + LONGEST_BODY);

/** What no kill excuses: a byte, a number or an ending that is not the one that was sent. */
export class Wrong extends Error {}

/** @type {(key: number, length: number) => Buffer} */
function contentOf(key, length) {
  const start = (key * 61 * KB) % STARTS;
  return NOISE.subarray(start, start + length);
}

/** @type {(id: number, length: number) => Buffer} */
export const uploadOf = (id, length) => contentOf(2 * id, length);
/** @type {(id: number, length: number) => Buffer} */
export const downloadOf = (id, length) => contentOf(2 * id + 1, length);

export class BodyCheck {
  length = 0;
  #expected;

  /** @param {Buffer} expected */
  constructor(expected) {
    this.#expected = expected;
  }

  /** @param {Buffer} piece */
  add(piece) {
    const at = this.length;
    this.length += piece.length;
    if (!piece.equals(this.#expected.subarray(at, this.length))) throw new Wrong(`a body is wrong after byte ${at}`);
  }

  get isWhole() {
    return this.length === this.#expected.length;
  }

  /** The body has ended as if it were whole. */
  end() {
    if (!this.isWhole) throw new Wrong(`a body of ${this.#expected.length} bytes ended well at ${this.length}`);
  }
}

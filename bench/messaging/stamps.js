// What a message says, and how its receiver checks it.
import { createHash } from "node:crypto";

const PATTERN_STARTS = 4093;
const PATTERN = createHash("shake256", { outputLength: 2 * PATTERN_STARTS }).digest("base64url");

/** @returns {number} microseconds of CLOCK_MONOTONIC, which all processes share */
export function now() {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds * 1e6 + Math.floor(nanoseconds / 1000);
}

/**
 * The filler depends on the three numbers, so a change to any byte shows.
 * @param {number} stream a room, a symbol, or a client that asks
 * @param {number} number counts from 0 within the stream
 * @param {number} due
 * @param {number} length
 * @returns {string}
 */
export function stamp(stream, number, due, length) {
  const head = `${number} ${due} ${stream} `;
  const start = (stream + number + due) % PATTERN_STARTS;
  return head + PATTERN.slice(start, start + length - head.length);
}

/**
 * @typedef {object} Counters
 * @property {(due: number) => void} deliver
 * @property {(fault: string) => void} spoil for a message that came, but wrong
 * @property {(fault: string) => void} fail
 */

/** One client's view of one stream: each message once and whole, and in order from each app instance. */
export class Inbox {
  /** @type {Set<number> | undefined} those that overtook `next`, as one said through another instance may */
  #early;
  /** @type {Record<string, number>} */
  #lastFrom = {};

  /**
   * @param {Counters} counters
   * @param {{stream: number, next: number, length: number}} expected
   */
  constructor(counters, { stream, next, length }) {
    Object.assign(this, { counters, stream, next, length });
  }

  /**
   * @param {unknown} text
   * @param {string} instance
   */
  accept(text, instance) {
    if (typeof text !== "string") return this.counters.spoil("wrong content");
    const number = parseInt(text);
    const due = parseInt(text.slice(text.indexOf(" ") + 1));
    if (text !== stamp(this.stream, number, due, this.length)) return this.counters.spoil("wrong content");
    if (number < this.next || this.#early?.has(number)) return this.counters.fail("repeated");

    if (number > this.next) (this.#early ??= new Set()).add(number);
    else
      do this.next++;
      while (this.#early?.delete(this.next));

    if (number < this.#lastFrom[instance]) return this.counters.spoil("out of order");
    this.#lastFrom[instance] = number;
    this.counters.deliver(due);
  }
}

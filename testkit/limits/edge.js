import assert from "node:assert/strict";
import { DOWNSTREAMS, HTTP1_DOWNSTREAMS, HTTP2_DOWNSTREAM } from "../index.js";
import { SPDY_DOWNSTREAM } from "../spdy-client.js";

/** @typedef {import("./step.js").Step} Step */

/**
 * One limit, from both sides. Each of the three steps throws if the router does not do as the manual says.
 * @typedef {object} Edge
 * @property {string} name
 * @property {string[]} [covers] the settings that it is a case of
 * @property {object} [settings] those that differ from the defaults
 * @property {object[]} [downstreams] plain HTTP/1.1 alone, unless given
 * @property {(step: Step) => Promise<unknown>} [prepare] runs before each step, and is not measured
 * @property {(step: Step) => Promise<unknown>} under
 * @property {(step: Step) => Promise<string>} past returns what the router said
 * @property {(step: Step) => Promise<unknown>} far
 * @property {string} says what must be in that
 * @property {object} [warning] fields of a line that a worker logs at most every 10 s, and that `past` waits for
 * @property {number} [memory] the KiB that `far` may take, where what the limit allows is more than the usual cap
 * @property {boolean} [isQuick] whether CI runs `under` and `past`. They must not sleep, race a clock or cost much
 * @property {number} [time] a timeout's milliseconds: `past` must take that long
 */

export const KIB = 1024;
export const FAR = 100;
/** The share of a timeout that a slow but healthy peer takes. */
export const IN_TIME = 0.8;
/** Long enough for what the router is going to do at once. */
export const MOMENT_MS = 300;

export const [PLAIN] = HTTP1_DOWNSTREAMS;
export const MULTIPLEXED = [HTTP2_DOWNSTREAM, SPDY_DOWNSTREAM];
export { DOWNSTREAMS, HTTP1_DOWNSTREAMS, HTTP2_DOWNSTREAM, SPDY_DOWNSTREAM };

/** @param {{status: number}} response */
export function assertServed({ status }) {
  assert.equal(status, 200, `the answer is ${status}`);
}

/**
 * @param {{status: number, fields: {get(name: string): string | undefined}}} response
 * @returns {string} its status, and the limit that it names
 */
export function refusalOf({ status, fields }) {
  return `${status} ${fields.get("router2g-limit") ?? "with no limit named"}`;
}

/**
 * @param {string} said
 * @param {string} wanted
 */
export function assertSays(said, wanted) {
  assert.ok(said.includes(wanted), `the router said "${said}", and not "${wanted}"`);
}

/**
 * A limit on a size or a count, where one function tries any amount.
 * @param {number} limit the most that passes
 * @param {Omit<Edge, "under" | "past" | "far"> & {attempt: (step: Step, amount: number) => Promise<string>, passes?: string, farthest?: number}} edge
 * `attempt` returns what the router said, which up to the limit must hold `passes`. `farthest` is the amount to try far past it
 * @returns {Edge}
 */
export function atMost(limit, { attempt, passes = "200", farthest = limit * FAR, ...edge }) {
  return {
    isQuick: true,
    under: async (step) => assertSays(await attempt(step, limit), passes),
    past: (step) => attempt(step, limit + 1),
    far: async (step) => assertSays(await attempt(step, farthest), edge.says),
    ...edge,
  };
}

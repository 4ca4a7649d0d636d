import { Random } from "../../../testkit/random.js";

/**
 * For a target's own choices, so that an input always runs the same way.
 * @param {Buffer} input
 * @returns {Random}
 */
export function diceOf(input) {
  return new Random(input.toString("latin1"));
}

/**
 * @param {string} text
 * @param {Random} random
 * @returns {string[]} some dozens of pieces at most, none of them empty
 */
export function cut(text, random) {
  const longest = Math.max(random.pick([1, 3, 16, text.length]), text.length >> 5);
  const pieces = [];
  for (let at = 0; at < text.length;) pieces.push(text.slice(at, (at += random.between(1, longest))));
  return pieces;
}

/** @typedef {{median: number, min: number, max: number, samples: number[]}} Summary */

/**
 * @param {number[]} samples
 * @returns {Summary | undefined} nothing when there is no sample
 */
export function summarise(samples) {
  if (samples.length === 0) return undefined;
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  return { median, min: sorted[0], max: sorted.at(-1), samples };
}

/**
 * @param {Summary | undefined} own
 * @param {(Summary | undefined)[]} rivals
 * @returns {number | undefined} the own median over the lowest of the rivals'
 */
export function ratioToBest(own, rivals) {
  const best = Math.min(...rivals.map((rival) => rival?.median ?? Infinity));
  return own && best > 0 && best < Infinity ? own.median / best : undefined;
}

/**
 * The order of a round: each starts one place further on, so that nobody is always first.
 * @template T
 * @param {T[]} entrants
 * @param {number} round
 * @returns {T[]}
 */
export function inTurn(entrants, round) {
  return entrants.map((_, place) => entrants[(place + round) % entrants.length]);
}

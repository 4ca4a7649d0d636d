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

/** @typedef {Summary & {low?: number, high?: number}} Ratio with the median's 95% confidence interval */

/**
 * The interval comes from the order of the samples alone, so it assumes nothing of their distribution.
 * @param {number[]} samples
 * @returns {Ratio | undefined} with no interval for fewer than six samples
 */
export function withConfidence(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  const count = sorted.length;
  // The number of samples below the true median is binomial. Logarithms keep a long run from underflowing.
  let rank = -1;
  let logChance = -count * Math.LN2;
  for (let tail = Math.exp(logChance); tail <= 0.025; tail += Math.exp(logChance)) {
    rank++;
    logChance += Math.log((count - rank) / (rank + 1));
  }
  return count === 0 ? undefined : { ...summarise(samples), low: sorted[rank], high: sorted[count - 1 - rank] };
}

/**
 * Dividing round by round cancels the machine's changes of speed.
 * @param {(number | undefined)[]} own a figure for each round, with a gap for one that was lost
 * @param {(number | undefined)[]} other
 * @returns {Ratio | undefined}
 */
export function pairedRatio(own = [], other = []) {
  return withConfidence(own.map((value, round) => value / other[round]).filter(Number.isFinite));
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

/**
 * The order of a round: forwards, then backwards, so that neighbours stay neighbours and take turns to be first.
 * @template T
 * @param {T[]} entrants
 * @param {number} round
 * @returns {T[]}
 */
export function toAndFro(entrants, round) {
  return round % 2 === 0 ? entrants : entrants.toReversed();
}

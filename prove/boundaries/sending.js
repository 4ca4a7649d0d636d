import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

/**
 * Varies what the other end finds in one read. No verdict depends on these pauses.
 * @param {import("../../testkit/random.js").Random} random
 * @returns {Promise<void>}
 */
export function dawdle(random) {
  return random.oneIn(3) ? sleep(1 + random.below(8)) : nextTurn();
}

/**
 * @param {import("../../testkit/random.js").Random} random
 * @param {{write(piece: string): Promise<boolean>}} sink
 * @param {string[]} pieces
 */
export async function sendPieces(random, sink, pieces) {
  for (const [index, piece] of pieces.entries()) {
    if (index > 0) await dawdle(random);
    if (!(await sink.write(piece))) return;
  }
}

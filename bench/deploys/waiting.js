import { setTimeout as sleep } from "node:timers/promises";
import { PATIENCE_MS } from "../../testkit/load/dial.js";

const POLL_MS = 50;

/**
 * @param {() => boolean | Promise<boolean>} holds
 * @param {number} [patienceMs]
 * @returns {Promise<boolean>} whether it came to hold in that time
 */
export async function holdsWithin(holds, patienceMs = PATIENCE_MS) {
  const deadline = Date.now() + patienceMs;
  while (!(await holds())) {
    if (Date.now() > deadline) return false;
    await sleep(POLL_MS);
  }
  return true;
}

import { setTimeout as sleep } from "node:timers/promises";
import { TIMEOUT_MS } from "../../testkit/load/dial.js";

const POLL_MS = 50;

/**
 * @param {() => boolean | Promise<boolean>} holds
 * @param {number} [timeoutMs]
 * @returns {Promise<boolean>} whether it came to hold in that time
 */
export async function holdsWithin(holds, timeoutMs = TIMEOUT_MS) {
  const deadline = Date.now() + timeoutMs;
  while (!(await holds())) {
    if (Date.now() > deadline) return false;
    await sleep(POLL_MS);
  }
  return true;
}

import { setTimeout as sleep } from "node:timers/promises";

export const TIMEOUT_MS = 30_000;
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

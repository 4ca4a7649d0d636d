import { availableParallelism, loadavg } from "node:os";

/** Only a failing test ever waits this long. It is below the router's longer timers, which would hide a missed event. */
export let DEFAULT_TIMEOUT = 20_000;
const MOST_STRETCH = 3;

/** Longer where more than two threads queue for each core. */
function stretched(timeout) {
  return timeout * Math.min(Math.max(loadavg()[0] / availableParallelism() / 2, 1), MOST_STRETCH);
}

/** Changes it until the test `t` ends. */
export function setDefaultTimeout(t, milliseconds) {
  const usual = DEFAULT_TIMEOUT;
  DEFAULT_TIMEOUT = milliseconds;
  t.teardown(() => (DEFAULT_TIMEOUT = usual));
}

/** Settles as `promise` does, or fails with what was awaited. `what` may be a function, called only on failure. */
export function within(promise, what, timeout = DEFAULT_TIMEOUT) {
  const error = new Error();
  let timer;
  const overdue = new Promise((_resolve, reject) => {
    const giveUp = () => {
      error.message = `gave up waiting for ${typeof what === "function" ? what() : what}`;
      reject(error);
    };
    timer = setTimeout(() => (timer = setTimeout(giveUp, stretched(timeout) - timeout)), timeout);
  });
  return Promise.race([promise, overdue]).finally(() => clearTimeout(timer));
}

/** Polls for a state that announces itself with no event, and returns the first truthy result of `probe`. */
export async function eventually(probe, what, timeout = DEFAULT_TIMEOUT) {
  const began = Date.now();
  for (;;) {
    const result = await probe();
    if (result) return result;
    if (Date.now() - began > stretched(timeout))
      throw new Error(`gave up waiting for ${typeof what === "function" ? what() : what}`);
    await new Promise((resolve) => setTimeout(resolve, Math.min(10 + (Date.now() - began) / 10, 50)));
  }
}

/** Lets any number of callers wait for a condition on state that its owner changes. */
export class Changes {
  #checks = new Set();

  notify() {
    for (const check of [...this.#checks]) check();
  }

  /** Returns the first result of `probe` that is not undefined. An exception in `probe` ends the wait. */
  async until(probe, what, timeout) {
    const ready = probe();
    if (ready !== undefined) return ready;
    let check;
    const result = new Promise((resolve, reject) => {
      check = () => {
        try {
          const value = probe();
          if (value === undefined) return;
          resolve(value);
        } catch (error) {
          reject(error);
        }
        this.#checks.delete(check);
      };
    });
    this.#checks.add(check);
    try {
      return await within(result, what, timeout);
    } finally {
      this.#checks.delete(check);
    }
  }
}

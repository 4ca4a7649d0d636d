/**
 * What the load generator does; traffic/src/workloads.rs has the meanings.
 * @typedef {object} Plan
 * @property {"get" | "post" | "stall" | "echo" | "connect"} workload
 * @property {string} path
 * @property {number} bytes
 * @property {number} connections
 * @property {boolean} [tls]
 * @property {boolean} [chunked]
 * @property {string[]} [hosts]
 * @property {number} [pauseMs]
 * @property {number} [timeoutMs]
 */

/** @typedef {{operations: number, errors: Record<string, number>, seconds: number, worstMs: number}} Burst */

/** A load generator. Its connections stay open from one burst to the next. */
export class Load {
  #program;
  /** @type {Map<string, number>} Counts by cause, over all bursts. */
  #errors = new Map();

  /** @param {import("./program.js").Program} program */
  constructor(program) {
    this.#program = program;
  }

  /**
   * @param {number | "once"} length seconds, or one operation on each connection
   * @returns {Promise<Burst>}
   */
  async run(length) {
    this.#program.say(String(length));
    const burst = JSON.parse(await this.#program.nextLine());
    for (const [cause, count] of Object.entries(burst.errors)) {
      this.#errors.set(cause, count + (this.#errors.get(cause) ?? 0));
    }
    return burst;
  }

  /** @returns {number} */
  get failed() {
    return [...this.#errors.values()].reduce((sum, count) => sum + count, 0);
  }

  /**
   * @param {string} where
   * @returns {string[]} a line for each cause
   */
  describeErrors(where) {
    return Array.from(this.#errors, ([cause, count]) => `${where}: ${count} × ${cause}`);
  }
}

/** Steps that repeat, side by side, until `stop`. */
export class Loops {
  isRunning = true;
  count = 0;
  #ends = [];
  #fault;

  /** @param {() => Promise<unknown>} step */
  add(step) {
    const loop = async () => {
      while (this.isRunning) await step();
    };
    // A fault of the load's own is kept for `stop`, so that the run still gets its report.
    this.count = this.#ends.push(loop().catch((error) => (this.#fault ??= error)));
  }

  /** Lets each step that has begun end as it was planned. */
  async stop() {
    this.isRunning = false;
    await Promise.all(this.#ends);
    if (this.#fault) throw this.#fault;
  }
}

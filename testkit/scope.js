/** Ends what a check started. It stands in for tap's `t` wherever a helper takes one. */
export class Scope {
  /** @type {(() => unknown)[]} */
  #endings = [];

  /** @param {() => unknown} ending */
  teardown(ending) {
    this.#endings.push(ending);
  }

  /**
   * @template T
   * @param {(scope: Scope) => Promise<T>} work
   * @returns {Promise<T>}
   */
  static async use(work) {
    const scope = new Scope();
    try {
      return await work(scope);
    } finally {
      for (const ending of scope.#endings.reverse()) await ending();
    }
  }
}

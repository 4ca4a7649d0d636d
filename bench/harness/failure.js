/** A problem that the user can mend, shown without a stack trace. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} [status] the exit status: 2 for wrong usage
   */
  constructor(message, status = 1) {
    super(message);
    this.status = status;
  }
}

const ERROR = 50;
const LONGEST_LINE = 600;

/**
 * @param {string} name
 * @param {import("../testkit/daemon.js").Daemon} router
 * @param {(line: { msg: string, pid?: number }) => boolean} [isMeant]
 * @returns {string[]} the first of each kind of error in its log, which has a worker's death and any exception
 */
export function loggedFaults(name, router, isMeant = () => false) {
  const faults = router.logs.filter((line) => line.level >= ERROR && !isMeant(line));
  const firstOfEach = new Map(faults.toReversed().map((line) => [line.msg, line]));
  return [...firstOfEach.values()].map((line) => `${name} logged ${JSON.stringify(line).slice(0, LONGEST_LINE)}`);
}

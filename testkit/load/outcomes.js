import { CUT_SHORT } from "../wire.js";

const CUT_CODES = new Set([CUT_SHORT.code, "ECONNRESET", "EPIPE"]);
let nextId = 1;

/**
 * One request, one WebSocket, or the opening of one connection.
 * @typedef {object} Visit
 * @property {number} id
 * @property {string} downstream
 * @property {string} kind
 * @property {string} client the address of its connection, which no other connection has
 * @property {number} began
 * @property {string} [app] the address of the one that answered
 * @property {object} [plan]
 * @property {number} [closeCode] of a WebSocket that opened: 1006 unless a close frame that was not planned gave another
 * @property {boolean} [isRefused] by GOAWAY, so that a client may send it again
 */

/** @typedef {Visit & {ended: number, problem: string, isCut: boolean}} FailedVisit A cut is all that a kill excuses. */

/** @type {(error: Error) => boolean} */
export const isCut = (error) => CUT_CODES.has(error.code);
/** @type {(message: string) => Error} */
export const cut = (message) => Object.assign(new Error(message), CUT_SHORT);

/** @type {(counts: Record<string, number>, key: string | number) => void} */
export const addOne = (counts, key) => void (counts[key] = (counts[key] ?? 0) + 1);

/** What the clients of one router did, and how it went. */
export class Outcomes {
  /** WebSocket messages that an app checked, and whose echo the client checked. */
  messages = 0;
  /** Of those messages. */
  bytes = 0;
  bodyBytes = 0;
  /** The ids of the WebSockets whose flood has filled the way to a slow app. */
  blocked = new Set();
  /** @type {Record<string, Record<string, number>>} visits that went as planned, by kind and downstream */
  passed = {};
  /** @type {FailedVisit[]} */
  failures = [];
  /** @type {number[]} when each was sent. The bus keeps nothing for a router that is not listening. */
  missedUnregisters = [];
  #onFailure;

  /** @param {(failure: FailedVisit) => void} [onFailure] */
  constructor(onFailure = () => {}) {
    this.#onFailure = onFailure;
  }

  /**
   * @param {Pick<Visit, "downstream" | "kind" | "client" | "plan">} details
   * @param {(visit: Visit) => Promise<void>} work
   * @returns {Promise<boolean>} whether it went as planned
   */
  async record(details, work) {
    const visit = { id: nextId++, began: performance.now(), ...details };
    try {
      await work(visit);
    } catch (error) {
      this.failures.push({ ...visit, ended: performance.now(), problem: error.message, isCut: isCut(error) });
      this.#onFailure(this.failures.at(-1));
      return false;
    }
    addOne((this.passed[visit.kind] ??= {}), visit.downstream);
    return true;
  }

  /** @type {(prefix: string) => number} */
  count(prefix) {
    const kinds = Object.entries(this.passed).filter(([kind]) => kind.startsWith(prefix));
    return kinds.flatMap(([, counts]) => Object.values(counts)).reduce((sum, count) => sum + count, 0);
  }

  /** @returns {string[][]} */
  rows() {
    const downstreams = [...new Set(Object.values(this.passed).flatMap(Object.keys))].sort();
    const rowOf = (kind) => [
      kind,
      ...downstreams.map((downstream) => (this.passed[kind][downstream] ?? 0).toLocaleString("en-US")),
    ];
    return [["Went as planned", ...downstreams], ...Object.keys(this.passed).sort().map(rowOf)];
  }
}

/** @type {(failure: FailedVisit) => string} */
export function describe({ id, kind, downstream, client, plan, problem }) {
  return `visit ${id} (${kind}; ${downstream} from ${client}; ${JSON.stringify(plan ?? {})}): ${problem.slice(0, 200)}`;
}

import { constants } from "node:http2";
import { RESET } from "../spdy-frames.js";
import { Wrong } from "./content.js";
import { cut } from "./outcomes.js";

const REFUSED = { http2: constants.NGHTTP2_REFUSED_STREAM, spdy: RESET.refused };
let opened = 0;

/** @returns {string} one of eight million loopback addresses, so that the address alone names a connection */
function nextAddress() {
  const number = opened++;
  return `127.${64 + ((number >> 15) & 127)}.${(number >> 7) & 255}.${1 + (number & 127)}`;
}

/** @type {(address: string) => boolean} */
export const isClientAddress = (address) => Number(address.split(".")[1]) >= 64;

/** @typedef {Pick<import("../daemon.js").Daemon, "connect" | "connectTls">} Router */

/** A client's connection to the router, by one of the downstreams of `testkit/downstreams.js`. */
export class Connection {
  address = nextAddress();
  #isSpent = false;

  /**
   * @param {object} downstream
   * @param {import("./outcomes.js").Outcomes} outcomes
   */
  constructor(downstream, outcomes) {
    this.downstream = downstream;
    this.isMultiplexed = downstream.protocol !== "HTTP/1.1";
    this.outcomes = outcomes;
  }

  get isUsable() {
    return !this.#isSpent && !this.session.goAways?.length;
  }

  /** @type {(router: Router) => Promise<boolean>} */
  open(router) {
    return this.visit("connection", undefined, async () => {
      this.session = await this.downstream.connect(router, { localAddress: this.address });
      this.wire = this.session.wire;
    });
  }

  /** @type {(kind: string, plan: object | undefined, work: (visit: import("./outcomes.js").Visit) => Promise<void>) => Promise<boolean>} */
  async visit(kind, plan, work) {
    const details = { downstream: this.downstream.name, kind, client: this.address, plan };
    const hasPassed = await this.outcomes.record(details, work);
    if (!hasPassed) this.spend();
    return hasPassed;
  }

  /**
   * Waits for a response's head, and notes who sent it.
   * @type {(visit: import("./outcomes.js").Visit, call: object) => Promise<{status: number, fields: object}>}
   */
  async headOf(visit, call) {
    const head = await call.head().catch((error) => {
      const { goAways = [] } = this.session;
      const isReset = call.resetCode !== undefined && call.resetCode === REFUSED[this.downstream.name];
      visit.isRefused = goAways.some(({ lastStream }) => isReset || lastStream < call.id);
      throw error;
    });
    if (head.fields.get("connection") === "close") this.spend();
    visit.app = head.fields.get("x-app");
    if (visit.app && head.fields.get("x-visit") !== String(visit.id)) throw new Wrong("the answer is another's");
    return head;
  }

  /** Nothing more is to begin on it. */
  spend() {
    this.#isSpent = true;
  }

  /** @param {boolean} byReset */
  close(byReset) {
    if (byReset) this.wire.reset();
    else this.wire.close();
  }
}

/** @type {(head: {status: number, fields: object}, wanted: number) => void} */
export function expectStatus({ status, fields }, wanted) {
  if (status === wanted) return;
  const answer = `answered ${status} ${fields.get("x-cf-routererror") ?? ""}`;
  throw /^endpoint_failure/.test(fields.get("x-cf-routererror")) ? cut(answer) : new Wrong(answer);
}

/** @type {(id: number, plan: object) => string} */
export const targetOf = (id, plan) => `/${id}?${new URLSearchParams({ plan: JSON.stringify({ id, ...plan }) })}`;

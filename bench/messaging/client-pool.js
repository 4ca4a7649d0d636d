import { createRequire } from "node:module";
import { join } from "node:path";
import { tell } from "../harness/commands.js";
import { BENCH } from "../harness/tools.js";
import { now } from "./stamps.js";

/** Time for every process to get its order. */
const LEAD_MICROSECONDS = 5000;

/**
 * @typedef {object} Plan
 * @property {"websocket" | "polling" | "quotes"} kind
 * @property {number} topics rooms or symbols
 * @property {number} length of a message's text
 * @property {number} processes
 * @property {string[]} addresses
 * @property {string} host
 * @property {number} timeoutMs how long nothing may arrive before the rest counts as lost
 */

/**
 * @typedef {object} Phase
 * @property {"broadcast" | "request" | "flatOut"} order
 * @property {number} seconds
 * @property {number} [rate] deliveries a second, to all clients together
 */

/**
 * @typedef {object} Delivery
 * @property {number} delivered messages that came whole, once and in order
 * @property {number} seconds from the start to the last of them, or to the phase's end if that is later
 * @property {{p50?: number, p99?: number, max?: number}} latency in milliseconds
 * @property {Record<string, number>} errors
 */

/** The clients of one app, spread over several load processes. */
export class ClientPool {
  #plan;
  #programs;
  #size = 0;
  /** Those of a warm-up, which the next phase reports. */
  #earlierErrors = {};

  /**
   * @param {Plan} plan
   * @param {(name: string, command: string[]) => import("../harness/program.js").MeasuredProgram} launch
   */
  constructor(plan, launch) {
    this.#plan = plan;
    this.#programs = Array.from({ length: plan.processes }, (_, place) =>
      launch("the load", [process.execPath, join(BENCH, "messaging/load.js"), JSON.stringify({ ...plan, place })]),
    );
  }

  /** @param {number} total how many clients there are to be; the next phase reports those that failed */
  async growTo(total) {
    this.#size = total;
    await this.#tell({ order: "join", total });
  }

  /**
   * @param {Phase} phase
   * @returns {Promise<Delivery>}
   */
  async run({ order, seconds, rate }) {
    // It is installed only once the benchmark has started.
    const hdr = createRequire(import.meta.url)("hdr-histogram-js");
    const audience = order === "request" ? 1 : this.#size / this.#plan.topics;
    const perSecond = rate / audience;
    const count = Math.ceil(perSecond * seconds);
    const start = now() + LEAD_MICROSECONDS;
    const senders = await this.#tell({ order, start, seconds, count, perSecond });
    const said = senders[0].said.map((_, topic) => Math.max(...senders.map((sender) => sender.said[topic])));
    const reports = await this.#tell({ order: "settle", said });

    const [latencies, ...others] = reports.map((report) => hdr.decodeFromCompressedBase64(report.latencies));
    others.forEach((other) => latencies.add(other));
    const at = (percentile) =>
      latencies.totalCount > 0 ? latencies.getValueAtPercentile(percentile) / 1000 : undefined;
    const errors = this.#earlierErrors;
    this.#earlierErrors = {};
    for (const [fault, times] of reports.flatMap((report) => Object.entries(report.errors))) {
      errors[fault] = (errors[fault] ?? 0) + times;
    }
    const lastArrival = Math.max(...reports.map((report) => report.lastArrival));
    return {
      delivered: latencies.totalCount,
      seconds: Math.max((lastArrival - start) / 1e6, rate ? count / perSecond : seconds),
      latency: { p50: at(50), p99: at(99), max: at(100) },
      errors,
    };
  }

  /** @param {Phase} phase */
  async warmUp(phase) {
    this.#earlierErrors = (await this.run(phase)).errors;
  }

  /** @returns {number[]} */
  pids() {
    return this.#programs.flatMap((program) => program.pids());
  }

  async stop() {
    await Promise.all(this.#programs.map((program) => program.stop()));
  }

  /** @type {(command: {order: string}) => Promise<object[]>} each process's answer */
  #tell({ order, ...details }) {
    return Promise.all(this.#programs.map((program) => tell(program, order, details)));
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import { CONTENDERS, entrants, installContenders } from "../contenders/index.js";
import { statusOf } from "../contenders/router2g.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { figure } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { peakRss, resetPeakRss } from "../harness/usage.js";

const WORKLOADS = { post: "Upload", get: "Download", stall: "Client reads nothing" };
/** The peak of a shorter run tells a fixed cost, such as garbage awaiting collection, from one that follows the body. */
const SHORT_SHARE = 0.1;
const STALL_MS = 3000;
const TINY_STALL_MS = 50;
const TIMEOUT_MS = 600_000;

/**
 * @typedef {object} Result
 * @property {number} before the worker's RSS in KB, as are the peaks
 * @property {number} shortPeak
 * @property {number} peak
 * @property {number} [bytesPerSecond]
 * @property {number} failed
 * @property {string[]} errors
 */

/**
 * @param {string} title
 * @param {string} transport
 * @param {import("../harness/load.js").Plan} plan
 * @param {number} stallMs
 * @returns {Promise<Result>}
 */
function measure(title, transport, plan, stallMs) {
  return Testbed.use(async (testbed) => {
    const router = await testbed.startProxy(CONTENDERS[transport]);
    const [{ pid }] = (await statusOf(router)).workers;
    resetPeakRss(pid);
    const before = peakRss(pid);
    const full = testbed.startLoad(router, plan);
    const loads = [full];
    let shortPeak, stalledPeak;
    if (plan.workload === "stall") {
      await full.run("once");
      await sleep(stallMs * SHORT_SHARE);
      shortPeak = peakRss(pid);
      await sleep(stallMs * (1 - SHORT_SHARE));
      stalledPeak = peakRss(pid);
    } else {
      loads.push(testbed.startLoad(router, { ...plan, bytes: Math.ceil(plan.bytes * SHORT_SHARE) }));
      await loads[1].run("once");
      shortPeak = peakRss(pid);
    }
    // The client that stalled now reads its whole reply, which shows that the router was holding it back.
    const { operations, seconds } = await full.run("once");
    const peak = stalledPeak ?? peakRss(pid);
    const errors = loads.flatMap((load) => load.describeErrors(title));
    if (Number.isNaN(peak)) errors.push(`${title}: the worker ended`);
    const failed = loads.reduce((sum, load) => sum + load.failed, 0);
    return { before, shortPeak, peak, bytesPerSecond: operations ? plan.bytes / seconds : undefined, failed, errors };
  });
}

/**
 * @param {string[]} transports
 * @param {number} bytes
 * @returns {Generator<{title: string, transport: string, plan: import("../harness/load.js").Plan}>}
 */
function* cases(transports, bytes) {
  for (const transport of transports) {
    for (const [workload, name] of Object.entries(WORKLOADS)) {
      for (const tls of [false, true]) {
        for (const chunked of [false, true]) {
          const title = [name, transport, tls ? "TLS" : "plain", chunked ? "chunked" : "sized"].join(", ");
          const plan = { workload, tls, chunked, bytes, path: "/large", connections: 1, timeoutMs: TIMEOUT_MS };
          yield { title, transport, plan };
        }
      }
    }
  }
}

/** @type {import("./index.js").Scenario} */
export const streams = {
  summary: "a worker's memory under a huge upload, a huge download and a client that reads nothing",

  async run(options) {
    const { gigabytes } = options;
    const isTiny = options.size === "tiny";
    const transports = entrants(options, ["native", "portable"]).filter((id) => id === "native" || id === "portable");
    if (transports.length === 0) throw new Failure("streams needs native or portable among --contenders.", 2);
    const versions = await installContenders(transports);
    const all = [...cases(transports, Math.ceil(gigabytes * 1e9))].filter(
      ({ plan }) => !isTiny || (plan.tls && plan.chunked),
    );
    const results = [];
    for (const { title, transport, plan } of all) {
      progress(`[${results.length + 1}/${all.length}] ${title}`);
      results.push({
        title,
        transport,
        plan,
        ...(await measure(title, transport, plan, isTiny ? TINY_STALL_MS : STALL_MS)),
      });
    }
    const rows = results.map(({ title, before, shortPeak, peak, bytesPerSecond, failed }) => [
      title,
      ...[before, shortPeak, peak].map((kilobytes) => figure(kilobytes / 1024)),
      figure(bytesPerSecond / 1e9),
      String(failed),
    ]);
    const table = {
      title: `The worker's RSS in MB, with a body of ${gigabytes} GB.`,
      rows: [["Case", "Before", "Peak in a tenth of it", "Peak", "GB/s", "Errors"], ...rows],
    };
    return { versions, errors: results.flatMap(({ errors }) => errors), data: { cases: results }, tables: [table] };
  },
};

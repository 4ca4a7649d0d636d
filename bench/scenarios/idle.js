import { CONTENDERS, entrants, installContenders } from "../contenders/index.js";
import { checkRoom } from "../harness/machine.js";
import { SPARE_CONNECTIONS } from "../harness/measure.js";
import { progress } from "../harness/progress.js";
import { figure, whole } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { memoryOf } from "../harness/usage.js";
import { ROWS } from "../rows.js";
import { withShares } from "./shares.js";

const DEFAULTS = ["native", "nginx", "haproxy"];
/** The most connections that one load generator or one backend holds, and so the largest step. */
const STEP = 10_000;
/** What the hungriest contender, the load, the backend and the kernel's four sockets may take between them. */
const MB_PER_TUNNEL = 0.1;
/** How much of its top rate the generator is asked for. Keeping time costs it more than running flat out. */
const USABLE_SHARE = 0.5;
const CALIBRATION_SECONDS = 0.2;

/**
 * @typedef {object} Point
 * @property {number} connections
 * @property {number} bytes
 * @property {number} every seconds between two messages on a connection
 * @property {number} seconds how long it is measured for
 * @property {string} [skipped] why it does not run
 */

/** @type {(connections: number, bytes: number, every: number, seconds: number) => Point} */
const point = (connections, bytes, every, seconds) => ({ connections, bytes, every, seconds });

/** Each series has a fresh proxy, and only ever asks more of it. The first opens with the climb that is charted. */
const SIZES = {
  tiny: { workers: 2, series: [[point(100, 10, 0.2, 0.2), point(200, 10, 0.2, 0.2), point(200, 4096, 0.2, 0.2)]] },
  quick: {
    workers: 6,
    series: [[point(1000, 10, 10, 1), point(5000, 10, 10, 1), point(10_000, 10, 10, 1), point(10_000, 4096, 1, 1)]],
  },
  full: {
    workers: 6,
    series: [
      [
        ...[1000, 10_000, 20_000, 30_000, 40_000].map((connections) => point(connections, 10, 10, 1.5)),
        point(50_000, 10, 10, 10),
        point(50_000, 1024, 10, 2),
        point(50_000, 4096, 10, 2),
        point(50_000, 10, 1, 2),
        point(50_000, 10, 0.1, 2),
      ],
      [point(1000, 10, 1, 2), point(1000, 10, 0.1, 2), point(1000, 4096, 0.1, 2), point(10_000, 4096, 1, 2)],
    ],
  },
};

const describe = ({ connections, bytes, every }) => `${whole(connections)} × ${whole(bytes)} B every ${every} s`;
const mostOf = (points) => Math.max(...points.map(({ connections }) => connections));

/**
 * @param {Point[]} points
 * @param {number} topRate round trips a second, with no proxy
 * @returns {Point[]} with a reason on each that asks too much of the generator
 */
export function markTooFast(points, topRate) {
  const usable = topRate * USABLE_SHARE;
  return points.map((point) => {
    const rate = point.connections / point.every;
    if (rate <= usable) return point;
    return { ...point, skipped: `it needs ${whole(rate)} messages a second; this machine can pace ${whole(usable)}` };
  });
}

/** @returns {Promise<number>} */
function measureTopRate() {
  return Testbed.use(async (testbed) => {
    const load = testbed.startLoad(await testbed.startProxy("direct"), ROWS.ws.plan);
    await load.run("once");
    const { operations, seconds } = await load.run(CALIBRATION_SECONDS);
    return operations / seconds;
  });
}

/** The open WebSockets of one proxy, in groups that each have a load generator and a source address. */
class IdleClients {
  /** @type {{load: import("../harness/load.js").Load, connections: number}[]} */
  #groups = [];
  #testbed;
  #proxy;

  /**
   * @param {Testbed} testbed
   * @param {import("../harness/testbed.js").Proxy} proxy
   */
  constructor(testbed, proxy) {
    this.#testbed = testbed;
    this.#proxy = proxy;
  }

  get loads() {
    return this.#groups.map(({ load }) => load);
  }

  get failed() {
    return this.loads.reduce((sum, load) => sum + load.failed, 0);
  }

  /** @param {number} wanted */
  async growTo(wanted) {
    const isLocal = this.#proxy.site.addresses.every((address) => /^(127\.|localhost:)/.test(address));
    for (let held = this.#groups.reduce((sum, group) => sum + group.connections, 0); held < wanted; held += STEP) {
      const connections = Math.min(STEP, wanted - held);
      checkRoom({ connections: 0, memoryMB: connections * MB_PER_TUNNEL });
      const sources = isLocal ? [`127.0.0.${2 + this.#groups.length}`] : undefined;
      const load = this.#testbed.startLoad(this.#proxy, { ...ROWS.ws.plan, bytes: 10, connections, sources });
      this.#groups.push({ load, connections });
      await load.run("once");
    }
  }

  /**
   * @param {Point} point
   * @returns {Promise<{messages: number, unsent: number}>}
   */
  async chatter({ bytes, every, seconds }) {
    const pace = ({ load, connections }) => load.run(`paced ${connections / every} ${seconds} ${bytes}`);
    const bursts = await Promise.all(this.#groups.map(pace));
    const total = (name) => bursts.reduce((sum, burst) => sum + burst[name], 0);
    return { messages: total("operations"), unsent: total("unsent") };
  }

  /** A message on every connection shows that each was still held. */
  async checkAll() {
    for (const load of this.loads) await load.run("once");
  }
}

/**
 * @param {string} id
 * @param {Point[]} points
 * @param {number} workers
 * @returns {Promise<{results: object[], errors: string[]}>}
 */
function runSeries(id, points, workers) {
  const most = mostOf(points);
  const measure = async (testbed) => {
    const proxy = await testbed.startProxy(id, { connections: most + SPARE_CONNECTIONS, workers, pinned: false });
    const clients = new IdleClients(testbed, proxy);
    const results = [];
    for (const point of points) {
      const failedBefore = clients.failed;
      await clients.growTo(point.connections);
      const { result, shares, limit } = await withShares(testbed, proxy, clients.loads, () => clients.chatter(point));
      const { pss, rss } = proxy.pids().length > 0 ? memoryOf(proxy.pids()) : {};
      if (point === points.at(-1)) await clients.checkAll();
      const memory = pss === undefined ? {} : { pssMB: pss / 1024, rssMB: rss / 1024 };
      results.push({ id, ...point, ...result, ...memory, shares, limit, failed: clients.failed - failedBefore });
      const use = pss === undefined ? "" : `: ${figure(memory.pssMB)} MB, ${figure(shares.proxy)} cores`;
      progress(`  ${proxy.name}, ${describe(point)}${use}`);
    }
    return { results, errors: clients.loads.flatMap((load) => load.describeErrors(proxy.name)) };
  };
  return Testbed.use(measure, { backends: Math.ceil(most / STEP) });
}

/**
 * @param {object[]} results
 * @param {Point[]} points
 * @param {number} workers
 */
function tabulate(results, points, workers) {
  const rowsOf = (point) =>
    results
      .filter((result) => describe(result) === describe(point))
      .map(({ id, pssMB, rssMB, shares, messages, unsent, limit, failed }) => [
        ...[describe(point), CONTENDERS[id].name, figure(pssMB), figure(rssMB), shares.proxy?.toFixed(3) ?? "–"],
        ...[whole(messages), whole(unsent), limit, String(failed)],
      ]);
  const title = [
    `Open WebSockets on ${workers} workers: the memory and CPU of all the proxy's processes. Lower is better.`,
    "One run each. Unsent messages were due, but the run had fallen behind; such a row is not charted.",
    ...points.filter(({ skipped }) => skipped).map((point) => `Skipped ${describe(point)}: ${point.skipped}.`),
  ].join("\n");
  const head = ["WebSockets", "Contender", "PSS, MB", "RSS, MB", "CPU, cores", "Echoed", "Unsent", "Limit", "Errors"];
  return { title, rows: [head, ...points.flatMap(rowsOf)] };
}

/**
 * @param {object[]} results
 * @param {Point} first
 * @param {string[]} ids
 */
function chart(results, { bytes, every }, ids) {
  const climb = results.filter((result) => result.bytes === bytes && result.every === every && result.pssMB);
  // A proxy that dropped tunnels, or fell behind, would plot lower for it.
  const ifWhole = (valueOf) => (result) => (result.failed + result.unsent > 0 ? null : valueOf(result));
  const series = (valueOf) =>
    ids
      .map((id) => ({
        name: CONTENDERS[id].name,
        values: climb.filter((result) => result.id === id).map(ifWhole(valueOf)),
      }))
      .filter(({ values }) => values.length > 0);
  const categories = [...new Set(climb.map(({ connections }) => connections))];
  const common = { kind: "lines", xLabel: "Open WebSockets", categories };
  const traffic = `${bytes} B on each every ${every} s`;
  if (climb.length === 0) return [];
  return [
    { name: "idle-memory", title: `Memory, with ${traffic}`, yLabel: "PSS, MB", series: series(({ pssMB }) => pssMB) },
    {
      name: "idle-cpu",
      title: `CPU, with ${traffic}`,
      yLabel: "Cores",
      series: series(({ shares }) => shares.proxy ?? null),
    },
  ].map((own) => ({ ...common, ...own }));
}

/** @type {import("./index.js").Scenario} */
export const idle = {
  summary: "memory and CPU while up to 50,000 WebSockets are held open",

  async run(options) {
    const ids = entrants(options, DEFAULTS);
    const { workers, series } = SIZES[options.size];
    const most = mostOf(series.flat());
    checkRoom({ connections: most, workers, backends: Math.ceil(most / STEP), memoryMB: most * MB_PER_TUNNEL });
    const versions = await installContenders(ids);
    const topRate = options.size === "tiny" ? Infinity : await measureTopRate();
    const marked = series.map((points) => markTooFast(points, topRate));
    const runnable = marked.map((points) => points.filter(({ skipped }) => !skipped));
    const runs = [];
    // One at a time, since processes that share a library would change each other's PSS.
    for (const points of runnable.filter(({ length }) => length > 0)) {
      for (const id of ids) runs.push(await runSeries(id, points, workers));
    }
    const results = runs.flatMap((run) => run.results);
    return {
      versions,
      errors: runs.flatMap((run) => run.errors),
      data: { workers, topRate, results, skipped: marked.flat().filter(({ skipped }) => skipped) },
      tables: [tabulate(results, marked.flat(), workers)],
      charts: chart(results, series[0][0], ids),
    };
  },
};

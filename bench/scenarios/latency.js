import { CONTENDERS, entrants, installContenders } from "../contenders/index.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { figure, times, withSpread } from "../harness/report.js";
import { inTurn, summarise } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { ROWS } from "../rows.js";
import { CHANGES_A_SECOND, startChangeable } from "./churn.js";
import { runFirstSeconds } from "./first-seconds.js";
import { withShares } from "./shares.js";

const DEFAULTS = {
  quick: ["native", "nginx", "haproxy", "direct"],
  full: ["native", "portable", "nginx", "haproxy", "direct"],
};
const RIVALS = ["nginx", "haproxy"];
/** Times are in seconds. The lead-in refills caches and pools after the others' turns, and is not measured. */
const SIZES = {
  tiny: { rounds: 1, seconds: 0.1, leadIn: 0.02, warmup: 0.05, firstSeconds: 0.1, mostRate: 500 },
  quick: { rounds: 3, seconds: 0.4, leadIn: 0.1, warmup: 1, firstSeconds: 2 },
  full: { rounds: 11, seconds: 1, leadIn: 0.1, warmup: 6, firstSeconds: 2 },
};
/** The slow app's wait, as in traffic/src/delay.rs. */
const SLOW_SECONDS = 0.05;
/** The slow case has this many times the connections that its rate keeps busy. */
const HEADROOM = 1.5;
const MOST_CONNECTIONS = 8000;
const MOST_RATE = 10_000;

export const CASES = [
  { name: "start", title: "HTTP in the first seconds after a start", row: "http", isFresh: true },
  { name: "upgrade", title: "HTTP in the first seconds after an upgrade", row: "http", isFresh: true },
  { name: "http", title: "HTTP", row: "http" },
  { name: "ws", title: "WebSocket", row: "ws" },
  { name: "churn", title: `HTTP while routes change ${figure(CHANGES_A_SECOND)} times a second`, row: "http" },
  // Last, so that its thousands of connections weigh on no other case.
  { name: "slow", title: `HTTP to a backend that takes ${SLOW_SECONDS * 1000} ms`, row: "http" },
];

/** @typedef {{id: string} & Awaited<ReturnType<typeof startChangeable>>} Entrant */

/**
 * @param {Testbed} testbed
 * @param {Entrant} entrant
 * @param {string} row
 * @param {typeof SIZES.tiny} size
 * @returns {Promise<{top: number, limit: string, rate: number, errors: string[]}>} its top rate, and the rate to measure at
 */
async function findRate(testbed, { proxy }, row, { seconds, warmup, mostRate = MOST_RATE }) {
  const load = testbed.startLoad(proxy, ROWS[row].plan);
  await load.run(proxy.jit ? warmup : warmup / 4);
  const { result, limit } = await withShares(testbed, proxy, [load], () => load.run(2 * seconds));
  const top = result.operations / result.seconds;
  // A proxy that answers nothing is still given load, so that its errors are reported.
  const rate = Math.min(Math.max(Math.round(top / 2), 10), mostRate);
  return { top, limit, rate, errors: load.describeErrors(`top rate, ${proxy.name}`) };
}

/**
 * @param {(typeof CASES)[number]} which
 * @param {number} rate
 * @returns {import("../harness/load.js").Plan}
 */
function planOf({ name, row }, rate) {
  if (name !== "slow") return ROWS[row].plan;
  const connections = Math.min(Math.ceil(rate * SLOW_SECONDS * HEADROOM), MOST_CONNECTIONS);
  return { ...ROWS[row].plan, path: "/slow", connections };
}

/**
 * @param {Testbed} testbed
 * @param {Entrant[]} field
 * @param {(typeof CASES)[number]} which
 * @param {number} rate
 * @param {typeof SIZES.tiny} size
 */
async function runCase(testbed, field, which, rate, { rounds, seconds, leadIn, warmup }) {
  const isChurning = which.name === "churn";
  const runners = field
    .filter(({ churn }) => churn || !isChurning)
    .map((entrant) => ({ ...entrant, load: testbed.startLoad(entrant.proxy, planOf(which, rate)), samples: [] }));
  const turn = ({ proxy, load, churn }, before, length) => {
    const work = async () => {
      await load.run(`paced ${rate} ${before}`);
      const { result, ...use } = await withShares(testbed, proxy, [load], () => load.run(`paced ${rate} ${length}`));
      return { ...result, ...use };
    };
    return isChurning ? churn.during(work) : work();
  };
  for (const runner of runners) await turn(runner, runner.proxy.jit ? warmup : warmup / 8, 0);
  for (let round = 0; round < rounds; round++) {
    for (const runner of inTurn(runners, round)) runner.samples.push(await turn(runner, leadIn, seconds));
  }
  const results = [];
  for (const { id, proxy, load, churn, samples } of runners) {
    const unchanged = isChurning ? await churn.verify(testbed, proxy) : [];
    const errors = [...load.describeErrors(proxy.name), ...unchanged].map((line) => `${which.name}, ${line}`);
    results.push({ id, samples, errors, failed: load.failed + unchanged.length });
  }
  return results;
}

/**
 * @param {object[]} samples
 * @param {string} percentile
 * @param {"latency" | "lateness"} [kind]
 * @returns {import("../harness/statistics.js").Summary | undefined} in ms
 */
function over(samples, percentile, kind = "latency") {
  const values = samples.map((sample) => sample[kind][percentile]).filter((value) => value !== null);
  return summarise(values.map((value) => value / 1000));
}

/**
 * The rival is chosen once, by its median: the lower of two noisy figures in every round would be no real proxy's.
 * @param {{id: string, samples: object[], failed: number}[]} results
 * @returns {(import("../harness/statistics.js").Summary & {rival: string}) | undefined} native's p99 over the better
 *   rival's, round by round
 */
export function ratioOf(results) {
  const sound = results.filter(({ failed }) => failed === 0);
  const own = sound.find(({ id }) => id === "native");
  const rivals = sound.filter(({ id }) => RIVALS.includes(id));
  const [rival] = rivals.toSorted((a, b) => over(a.samples, "p99").median - over(b.samples, "p99").median);
  if (!own || !rival) return undefined;
  const ratios = own.samples.map(({ latency }, round) => latency.p99 / rival.samples[round].latency.p99);
  return { ...summarise(ratios), rival: rival.id };
}

function tabulate({ title, rate, pace, results, ratio, absent }) {
  const lines = [
    `${title}, at ${figure(rate)} a second: ms from when each was due. Median and range over rounds; lower is better.`,
    `The top rate of ${CONTENDERS[pace.id].name} was ${figure(pace.top)} a second (limit: ${pace.limit}).`,
    "Late is the part before sending, with any wait for a connection. If some are unsent, times are lower bounds.",
    absent.length > 0 &&
      `Left out, having no way to change one route while running: ${absent.map((id) => CONTENDERS[id].name).join(", ")}.`,
    ratio &&
      `p99 of router2g native over ${CONTENDERS[ratio.rival].name}: ` +
        `${times(ratio.median)} (${times(ratio.min)}–${times(ratio.max)}).`,
  ];
  const rows = results.map(({ id, samples, failed }) => [
    CONTENDERS[id].name,
    ...["p50", "p99", "p999"].map((percentile) => withSpread(over(samples, percentile))),
    ["p50", "p99"].map((percentile) => figure(over(samples, percentile, "lateness")?.median)).join(", "),
    figure(summarise(samples.flatMap(({ shares }) => shares.proxy ?? []))?.median),
    samples.reduce((sum, { unsent }) => sum + unsent, 0).toLocaleString("en-US"),
    [...new Set(samples.map(({ limit }) => limit))].join(", "),
    String(failed),
  ]);
  const head = ["Contender", "p50", "p99", "p99.9", "Late: p50, p99", "CPU, cores", "Unsent", "Limit", "Errors"];
  return { title: lines.filter(Boolean).join("\n"), rows: [head, ...rows] };
}

function chart({ name, title, rate, results }) {
  const series = results.flatMap(({ id, samples }) => {
    const summaries = ["p50", "p99", "p999"].map((percentile) => over(samples, percentile));
    if (summaries.includes(undefined)) return [];
    const ranges = summaries.map(({ min, max }) => [min, max]);
    return { name: CONTENDERS[id].name, values: summaries.map(({ median }) => median), ranges };
  });
  const labels = { xLabel: "Percentile", yLabel: "Latency, ms", categories: ["p50", "p99", "p99.9"] };
  return { name: `latency-${name}`, title: `${title}, at ${figure(rate)} a second`, kind: "bars", ...labels, series };
}

/**
 * @param {Testbed} testbed
 * @param {Entrant[]} field
 * @param {string[]} names
 * @param {typeof SIZES.tiny} size
 */
async function runCases(testbed, field, names, size) {
  const pacer = field.find(({ id }) => id === "nginx") ?? field[0];
  const paces = {};
  const cases = [];
  for (const which of CASES.filter(({ name }) => names.includes(name))) {
    const pace = (paces[which.row] ??= { id: pacer.id, ...(await findRate(testbed, pacer, which.row, size)) });
    progress(`  ${which.title}, at ${figure(pace.rate)} a second`);
    const ids = field.map(({ id }) => id);
    const results = await (which.isFresh
      ? runFirstSeconds(testbed, ids, which.name, pace.rate, size)
      : runCase(testbed, field, which, pace.rate, size));
    const absent = ids.filter((id) => !results.some((result) => result.id === id));
    cases.push({ ...which, rate: pace.rate, pace, results, absent, ratio: ratioOf(results) });
  }
  const parts = [...Object.values(paces), ...cases.flatMap(({ results }) => results)];
  return { cases, errors: parts.flatMap(({ errors }) => errors) };
}

/** @type {import("./index.js").Scenario} */
export const latency = {
  summary: "percentiles at a fixed rate: in the first seconds, once warm, while routes change, and with a slow backend",

  async run(options) {
    const ids = entrants(options, DEFAULTS);
    const size = SIZES[options.size];
    const connections = options.size === "tiny" ? 1000 : MOST_CONNECTIONS + 500;
    checkRoom({ connections });
    const versions = await installContenders(ids);
    const { cases, errors } = await Testbed.use(async (testbed) => {
      const field = [];
      try {
        for (const id of ids) field.push({ id, ...(await startChangeable(testbed, id, { connections })) });
        return await runCases(testbed, field, options.cases, size);
      } finally {
        for (const { churn } of field) await churn?.close();
      }
    });
    const charts = cases.map(chart).filter(({ series }) => series.length > 0);
    return { versions, errors, data: { cases }, tables: cases.map(tabulate), charts };
  },
};

import { PAGES } from "../apps/pages.js";
import { entrants, installContenders } from "../contenders/index.js";
import { Failure } from "../harness/failure.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { withSpread } from "../harness/report.js";
import { inTurn, summarise } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { limitOf } from "../harness/usage.js";
import { describeErrors, installTool, Stage } from "../tools/stage.js";

/** slam counts in whole seconds, and takes several to start 100 clients, so the rounds are few. */
const SIZES = {
  tiny: { clients: 2, rounds: 1, seconds: 1, warmup: 0 },
  quick: { clients: 10, rounds: 2, seconds: 2, warmup: 2 },
  full: { clients: 100, rounds: 3, seconds: 20, warmup: 3 },
};
const DEFAULTS = ["native", "two-hop"];
const WARMUP_CLIENTS = 10;
const MB_PER_CLIENT = 60;
const CONNECTIONS = 1000;

/**
 * @typedef {object} Round
 * @property {number} transactions
 * @property {number} right those that brought the whole page
 * @property {number} rate right transactions a second
 * @property {number} responseMs their mean
 * @property {number} cost µs of the proxy's CPU per transaction
 * @property {{proxy?: number, load?: number, backend?: number}} shares
 * @property {string[]} errors
 */

/**
 * @param {Stage} stage
 * @param {{path: string, clients: number, seconds: number}} plan
 * @returns {Promise<Round>}
 */
export async function runSlam(stage, { path, clients, seconds }) {
  const [address] = stage.proxy.site.addresses;
  if (!address) throw new Failure(`slam has no TLS, and ${stage.proxy.name} has nothing else.`, 2);
  const args = ["--json", "--concurrency", clients, "--time", seconds];
  const seen = await stage.observe("slam", args, `http://${address}${path}`, {
    BENCH_PAGE: String(PAGES[path].body()),
  });
  const { transactions, replies, shares, served } = seen;
  const right = Math.min(seen.right, served.pages);
  const errors = describeErrors(seen.errors);
  if (transactions === 0) errors.push("no request was answered");
  // Each client may have had one request in flight when slam stopped, in this round and in the one before.
  if (served.pages < seen.right || served.pages > transactions + 2 * clients) {
    errors.push(`the backend served ${served.pages} pages for ${transactions} transactions`);
  }
  const figures = { rate: right / seen.seconds, responseMs: seen.responseMs / replies };
  return { transactions, right, ...figures, cost: seen.proxyMicroseconds / transactions, shares, served, errors };
}

/**
 * @param {Testbed} testbed
 * @param {string[]} ids
 * @param {(typeof SIZES)["full"]} size
 * @returns {Promise<{id: string, name: string, path: string, rounds: Round[], errors: string[]}[]>}
 */
async function measure(testbed, ids, { clients, rounds, seconds, warmup }) {
  const stages = [];
  for (const id of ids) stages.push(await Stage.start(testbed, id, "shop", CONNECTIONS));
  const cases = [];
  for (const [path, { title }] of Object.entries(PAGES)) {
    const entries = ids.map((id, index) => ({ id, name: stages[index].proxy.name, path, rounds: [], errors: [] }));
    const run = async (entry, step, plan) => {
      progress(`slam: ${title}, ${entry.name}, ${step}`);
      const round = await runSlam(stages[ids.indexOf(entry.id)], { path, ...plan });
      entry.errors.push(...round.errors.map((line) => `${entry.name}, ${title}, ${step}: ${line}`));
      return round;
    };
    if (warmup > 0)
      for (const entry of entries) await run(entry, "warm-up", { clients: WARMUP_CLIENTS, seconds: warmup });
    for (let round = 0; round < rounds; round++) {
      for (const entry of inTurn(entries, round)) {
        entry.rounds.push(await run(entry, `round ${round + 1}/${rounds}`, { clients, seconds }));
      }
    }
    cases.push(...entries);
  }
  return cases;
}

/** @param {Round[]} rounds of which those with an error count only towards availability */
function summariseRounds(rounds) {
  const summaryOf = (pick, some) => summarise(some.map(pick).filter(Number.isFinite));
  const clean = rounds.filter(({ errors }) => errors.length === 0);
  const total = (name) => rounds.reduce((sum, round) => sum + round[name], 0);
  const share = (part) => summaryOf(({ shares }) => shares[part], rounds)?.median;
  return {
    rate: summaryOf(({ rate }) => rate, clean),
    responseMs: summaryOf(({ responseMs }) => responseMs, clean),
    cost: summaryOf(({ cost }) => cost, clean),
    availability: total("right") / (total("transactions") || 1),
    failed: total("transactions") - total("right"),
    limit: limitOf({ proxy: share("proxy"), load: share("load"), backend: share("backend") }),
  };
}

function tableOf(cases, path, { clients, rounds, seconds }) {
  const head = ["Contender", "Transactions/s", "Response, ms", "Availability, %", "CPU, µs", "Limit", "Errors"];
  const rows = cases
    .filter((entry) => entry.path === path)
    .map(({ name, rate, responseMs, availability, cost, limit, failed }) => [
      name,
      ...[rate, responseMs].map(withSpread),
      // Rounded down, so that only a run without a failure shows 100.
      (Math.floor(availability * 10_000) / 100).toFixed(2),
      withSpread(cost),
      limit,
      String(failed),
    ]);
  const title = `slam, ${PAGES[path].title}: ${clients} clients for ${rounds} × ${seconds} s. CPU is per transaction.`;
  return { title, rows: [head, ...rows] };
}

function chartOf(cases, ids, field, title, yLabel) {
  const series = ids.map((id) => {
    const own = cases.filter((entry) => entry.id === id);
    const values = own.map((entry) => entry[field]?.median ?? null);
    return { name: own[0].name, values, ranges: own.map((entry) => [entry[field]?.min ?? 0, entry[field]?.max ?? 0]) };
  });
  return {
    ...{ name: `slam-${field}`, title, kind: "bars", xLabel: "Page", yLabel },
    categories: Object.values(PAGES).map((page) => page.title),
    series: series.filter(({ values }) => values.some(Boolean)),
  };
}

/** @type {import("./index.js").Scenario} */
export const slam = {
  summary: "slam's clients on a static page and an app page, with a connection for each request",

  async run(options) {
    const size = SIZES[options.size];
    const ids = entrants(options, DEFAULTS);
    checkRoom({ connections: CONNECTIONS, memoryMB: size.clients * MB_PER_CLIENT });
    const versions = [...(await installContenders(ids)), await installTool("slam")];
    const measured = await Testbed.use((testbed) => measure(testbed, ids, size), { backends: 0 });
    const cases = measured.map((entry) => ({ ...entry, ...summariseRounds(entry.rounds) }));
    const charts = [
      chartOf(cases, ids, "rate", `slam, ${size.clients} clients`, "Transactions a second"),
      chartOf(cases, ids, "cost", `slam, ${size.clients} clients`, "CPU per transaction, µs"),
    ];
    return {
      tables: Object.keys(PAGES).map((path) => tableOf(cases, path, size)),
      charts: charts.filter(({ series }) => series.length > 0),
      versions,
      errors: cases.flatMap((entry) => entry.errors),
      data: { ...size, cases },
    };
  },
};

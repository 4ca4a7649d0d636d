import { CONTENDERS, installContenders } from "../contenders/index.js";
import { Failure } from "../harness/failure.js";
import { checkRoomForTunnels, compareCpu, compareMemory } from "../harness/measure.js";
import { progress } from "../harness/progress.js";
import { figure, times, withSpread } from "../harness/report.js";
import { ratioToBest } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { ROWS } from "../rows.js";

const RIVALS = ["nginx", "haproxy"];

/**
 * @typedef {import("../rows.js").Row & {
 *   id: string, ratio?: number, yardstickRatio?: number,
 *   results: Record<string, import("../harness/measure.js").Measurement>
 * }} MeasuredRow
 */

/**
 * @param {import("../rows.js").Row} row
 * @param {import("../harness/options.js").Options} options
 * @returns {string[]} the contenders that take part
 */
export function entrantsOf(row, { contenders, contendersNamed }) {
  return contenders.filter((id) => row.contenders?.includes(id) ?? (contendersNamed || !CONTENDERS[id].guest));
}

/**
 * @param {string} id
 * @param {import("../harness/options.js").Options} options
 * @returns {Promise<MeasuredRow>}
 */
async function measureRow(id, options) {
  const row = ROWS[id];
  const ids = entrantsOf(row, options);
  const contenders = ids.map((contender) => CONTENDERS[contender]);
  const plan = row.measure === "memory" ? { ...row.plan, connections: options.tunnels } : row.plan;
  const measurements = await (row.measure === "memory" ? compareMemory : startAndCompareCpu)(contenders, plan, options);
  const results = Object.fromEntries(ids.map((contender, place) => [contender, measurements[place]]));
  progress(`  ${ids.map((contender) => `${contender} ${figure(results[contender].cost?.median)}`).join(", ")}`);
  return { id, ...row, plan, results, ...ratiosOf(row, results) };
}

/**
 * @param {import("../rows.js").Row} row
 * @param {MeasuredRow["results"]} results
 * @returns {Pick<MeasuredRow, "ratio" | "yardstickRatio">}
 */
export function ratiosOf({ rivals = RIVALS, yardstick }, results) {
  const against = (ids) =>
    ratioToBest(
      results.native?.cost,
      ids.map((id) => results[id]?.cost),
    );
  return { ratio: against(rivals), yardstickRatio: against([yardstick]) };
}

/**
 * @param {MeasuredRow} row
 * @returns {string}
 */
export function describeRatios({ ratio, yardstick, yardstickRatio }) {
  if (yardstickRatio === undefined) return times(ratio);
  return `${times(ratio)} (${times(yardstickRatio)} ${CONTENDERS[yardstick].name})`;
}

/** @type {typeof compareMemory} */
function startAndCompareCpu(contenders, plan, options) {
  return Testbed.use(async (testbed) => {
    const proxies = [];
    for (const contender of contenders) proxies.push(await testbed.startProxy(contender));
    return compareCpu(testbed, proxies, plan, options);
  });
}

/**
 * @param {MeasuredRow[]} rows
 * @param {string[]} ids of the contenders
 * @returns {import("../harness/report.js").Outcome["tables"]}
 */
function tabulate(rows, ids) {
  const names = ids.map((id) => CONTENDERS[id].name);
  const costs = rows.map((row) => [
    row.title,
    ...ids.map((id) => withSpread(row.results[id]?.cost)),
    describeRatios(row),
    String(Object.values(row.results).reduce((sum, { failed }) => sum + failed, 0)),
  ]);
  const pace = ({ rate, busy } = {}) => (rate ? `${figure(rate.median)} (${Math.round(busy.median * 100)}%)` : "–");
  const rates = rows
    .filter(({ measure }) => measure === "cpu")
    .map(({ title, results }) => [title.replace(/, µs$/, ""), ...ids.map((id) => pace(results[id]))]);
  return [
    {
      title:
        "CPU per operation and memory per tunnel: the median, and the range over the rounds. Lower is better.\n" +
        "The ratio is router2g native over the better of nginx and HAProxy, and in brackets over the proxy named.",
      rows: [["Workload", ...names, "Ratio", "Errors"], ...costs],
    },
    {
      title:
        "Operations a second, and how much of its core the proxy used. Well below 100%, the proxy was not the limit.",
      rows: [["Workload", ...names], ...rates],
    },
  ];
}

/** @type {import("./index.js").Scenario} */
export const cost = {
  summary: "CPU per operation and memory per idle tunnel, beside other proxies (the default)",

  async run(options) {
    if (options.rows.some((id) => ROWS[id].measure === "memory")) checkRoomForTunnels(options.tunnels);
    const entrants = new Set(options.rows.flatMap((id) => entrantsOf(ROWS[id], options)));
    const ids = options.contenders.filter((id) => entrants.has(id));
    if (ids.length === 0) throw new Failure("none of these contenders runs in these rows. Leave out --contenders.", 2);
    const versions = await installContenders(ids);
    const rows = [];
    for (const id of options.rows) {
      progress(`[${rows.length + 1}/${options.rows.length}] ${ROWS[id].title}`);
      rows.push(await measureRow(id, options));
    }
    const errors = rows.flatMap(({ id, results }) =>
      Object.values(results).flatMap((result) => result.errors.map((line) => `${id}, ${line}`)),
    );
    return { versions, errors, data: { rows }, tables: tabulate(rows, ids) };
  },
};

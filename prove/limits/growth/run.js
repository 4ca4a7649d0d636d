import { progress } from "../../../bench/harness/progress.js";
import { figure, times } from "../../../bench/harness/report.js";
import { pairedRatio, summarise, toAndFro } from "../../../bench/harness/statistics.js";
import { memoryOf, peakRss } from "../../../bench/harness/usage.js";
import { Scope } from "../../../testkit/scope.js";
import { Rig } from "./rig.js";
import { ENDPOINTS, ROUTES, STATIC_ROUTES } from "./table.js";
import { CERTIFICATES, CONNECTIONS, FIELDS } from "./traffic.js";

export const DIMENSIONS = {
  routes: ROUTES,
  "static-routes": STATIC_ROUTES,
  endpoints: ENDPOINTS,
  fields: FIELDS,
  certificates: CERTIFICATES,
  connections: CONNECTIONS,
};
const FACTOR = 10;
/** For caches and the collector. A cost that grew with the square of the size would approach `FACTOR`. */
const ALLOWANCE = 2;
/** A heap grows in steps, so less than this says nothing of what was put in it. In KiB. */
const LEAST_MEMORY = 4096;
const ROUNDS = { tiny: 0, usual: 3, full: 9 };

/**
 * @param {Rig} rig
 * @param {import("./rig.js").Dimension} dimension
 * @param {number} size
 * @returns {Promise<{costs: Record<string, number>, peak: number}>} microseconds of CPU for a unit of each step; KiB
 */
async function runRound(rig, dimension, size) {
  const round = { costs: {}, peak: 0 };
  await dimension.round(rig, size, async (name, units, work) => {
    round.costs[name] = ((await rig.meter.measure(work)).cpu * 1000) / units;
    round.peak = Math.max(
      round.peak,
      rig.meter.pids.reduce((sum, pid) => sum + peakRss(pid), 0),
    );
  });
  return round;
}

/** The first pair of rounds gives the memory, which a process does not give back, and warms the code for the others. */
async function measure(scope, transport, dimension, size) {
  const usual = dimension.usual / (size === "tiny" ? FACTOR : 1);
  const sizes = [usual, usual * FACTOR];
  const rig = await Rig.start(scope, transport, dimension.settings);
  const { rss } = memoryOf(rig.meter.pids);
  const memory = [];
  const rounds = [[], []];
  for (const [side, count] of sizes.entries()) {
    const { peak, costs } = await runRound(rig, dimension, count);
    memory.push(peak - rss);
    if (size === "tiny") rounds[side].push(costs);
  }
  for (let round = 0; round < ROUNDS[size]; round++) {
    for (const side of toAndFro([0, 1], round)) rounds[side].push((await runRound(rig, dimension, sizes[side])).costs);
  }
  const steps = Object.keys(rounds[0][0]).map((name) => {
    const [small, large] = rounds.map((side) => side.map((costs) => costs[name]));
    return { name, small: summarise(small), large: summarise(large), ratio: pairedRatio(large, small) };
  });
  const title = `${dimension.name}${dimension.isOfTransport ? `, ${transport}` : ""}`;
  return { title, sizes, steps, memory, memoryRatio: memory[1] / FACTOR / Math.max(memory[0], LEAST_MEMORY) };
}

function errorsOf({ title, steps, memoryRatio }) {
  const ratios = [...steps.map(({ name, ratio }) => [name, ratio.median]), ["memory", memoryRatio]];
  return ratios
    .filter(([, ratio]) => !(ratio <= ALLOWANCE))
    .map(([name, ratio]) => `${title}: ${name} costs ${times(ratio)} as much for each at ten times the size`);
}

function tableOf({ title, sizes, steps, memory, memoryRatio }) {
  const head = ["CPU for each, µs", ...sizes.map((size) => `Of ${size.toLocaleString("en-US")}`), "Ratio for each"];
  const rows = steps.map(({ name, small, large, ratio }) => [
    name,
    figure(small.median),
    figure(large.median),
    `${times(ratio.median)} (${ratio.min.toFixed(2)}–${ratio.max.toFixed(2)})`,
  ]);
  const peak = ["Peak memory for all, MiB", ...memory.map((kib) => figure(kib / 1024)), times(memoryRatio)];
  return { title: `Growth: ${title}`, rows: [head, ...rows, peak] };
}

/**
 * @param {import("./rig.js").Dimension[]} dimensions
 * @param {string[]} transports
 * @param {import("../../options.js").Options["size"]} size a tiny run is too short for its ratios to be judged
 * @returns {Promise<Omit<import("../../checks.js").Outcome, "versions">>}
 */
export async function runGrowth(dimensions, transports, size) {
  const results = [];
  for (const dimension of dimensions) {
    for (const transport of dimension.isOfTransport ? transports : transports.slice(0, 1)) {
      progress(`${transport}: ${dimension.name}`);
      results.push(await Scope.use((scope) => measure(scope, transport, dimension, size)));
    }
  }
  const note = `A ratio is the median of ${ROUNDS[size]} pairs of rounds, with their range. It may be ${ALLOWANCE}× at most.`;
  const verdict = size === "tiny" ? { notes: [], errors: [] } : { notes: [note], errors: results.flatMap(errorsOf) };
  return { tables: results.map(tableOf), ...verdict, data: results };
}

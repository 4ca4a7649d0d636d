import { CONTENDERS, entrants, installContenders } from "../contenders/index.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { figure, withSpread } from "../harness/report.js";
import { inTurn, summarise } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { memoryOf, peakRss, resetPeakRss } from "../harness/usage.js";
import { ROWS } from "../rows.js";
import { withShares } from "./shares.js";

const DEFAULTS = { quick: ["native", "nginx", "haproxy"], full: ["native", "portable", "nginx", "haproxy"] };
const SIZES = {
  tiny: { connections: 50, messages: 5, lengths: [1, 4096], rounds: 1 },
  quick: { connections: 500, messages: 50, lengths: [1, 4096], rounds: 1 },
  full: { connections: 500, messages: 50, lengths: [1, 1024, 4096], rounds: 2 },
};
const SAMPLE_MS = 50;

/**
 * @param {number[]} pids
 * @param {Promise<unknown>} work
 * @returns {Promise<{pssMB: number, rssMB: number}>} the most that they held until `work` was done
 */
async function peakMemory(pids, work) {
  pids.forEach(resetPeakRss);
  let pss = 0;
  const sample = () => (pss = Math.max(pss, memoryOf(pids).pss));
  const sampler = setInterval(sample, SAMPLE_MS);
  await work.finally(() => clearInterval(sampler));
  return { pssMB: sample() / 1024, rssMB: pids.reduce((sum, pid) => sum + peakRss(pid), 0) / 1024 };
}

/**
 * @param {string} id
 * @param {number} bytes
 * @param {{connections: number, messages: number}} size
 */
function runOnce(id, bytes, { connections, messages }) {
  return Testbed.use(async (testbed) => {
    const proxy = await testbed.startProxy(id);
    const load = testbed.startLoad(proxy, { ...ROWS.ws.plan, bytes, connections });
    // Opening a connection sends its first message.
    const opening = await load.run("once");
    const pids = proxy.pids();
    const work = withShares(testbed, proxy, [load], () => load.run(`times ${messages - 1}`));
    const memory = pids.length > 0 ? await peakMemory(pids, work) : {};
    const { result, shares, limit } = await work;
    const errors = load.describeErrors(`${proxy.name}, ${bytes} B`);
    return { ...memory, echoed: opening.operations + result.operations, shares, limit, failed: load.failed, errors };
  });
}

/**
 * @param {{id: string, bytes: number, samples: object[]}} cell
 */
function summariseCell({ id, bytes, samples }) {
  const sound = samples.filter(({ failed, pssMB }) => failed === 0 && pssMB !== undefined);
  const summaryOf = (name) => summarise(sound.map((sample) => sample[name]));
  const failed = samples.reduce((sum, sample) => sum + sample.failed, 0);
  return { id, bytes, samples, failed, pssMB: summaryOf("pssMB"), rssMB: summaryOf("rssMB") };
}

/**
 * @param {import("../harness/statistics.js").Summary | undefined} from
 * @param {import("../harness/statistics.js").Summary | undefined} to
 * @returns {number | undefined} per cent
 */
function growth(from, to) {
  return from && to && (to.median / from.median - 1) * 100;
}

/**
 * @param {object[]} results
 * @param {{connections: number, messages: number, lengths: number[]}} size
 */
function tabulate(results, { connections, messages, lengths }) {
  const head = ["Contender", ...lengths.map((bytes) => `${bytes.toLocaleString("en-US")} B`), "Growth"];
  const rowsOf = (name) => [
    [...head, "Limit", "Errors"],
    ...results.map(({ id, cells, growth }) => [
      CONTENDERS[id].name,
      ...cells.map((cell) => withSpread(cell[name])),
      growth[name] === undefined ? "–" : `${figure(growth[name])}%`,
      cells.at(-1).samples.at(-1).limit,
      String(cells.reduce((sum, { failed }) => sum + failed, 0)),
    ]),
  ];
  const title =
    `Peak PSS in MB, by message size, while ${connections} WebSockets send ${messages} messages each. ` +
    "Lower is better.\nGrowth is from the shortest message to the longest, and the limit is that of the longest.";
  return [
    { title, rows: rowsOf("pssMB") },
    { title: "Peak RSS in MB, in the same runs.", rows: rowsOf("rssMB") },
  ];
}

/**
 * @param {object[]} results
 * @param {{connections: number, lengths: number[]}} size
 */
function chart(results, { connections, lengths }) {
  const series = results
    .filter(({ cells }) => cells.every(({ pssMB }) => pssMB))
    .map(({ id, cells }) => ({
      name: CONTENDERS[id].name,
      values: cells.map(({ pssMB }) => pssMB.median),
      ranges: cells.map(({ pssMB }) => [pssMB.min, pssMB.max]),
    }));
  const title = `Memory with ${connections} busy WebSockets`;
  const labels = { xLabel: "Message size, B", yLabel: "Peak PSS, MB", categories: lengths };
  return series.length > 0 ? [{ name: "busy-memory", title, kind: "bars", ...labels, series }] : [];
}

/** @type {import("./index.js").Scenario} */
export const busy = {
  summary: "memory against message size, while 500 WebSockets send as fast as they can",

  async run(options) {
    const ids = entrants(options, DEFAULTS);
    const size = SIZES[options.size];
    checkRoom({ connections: size.connections });
    const versions = await installContenders(ids);
    const all = size.lengths.flatMap((bytes) => ids.map((id) => ({ id, bytes, samples: [] })));
    for (let round = 0; round < size.rounds; round++) {
      progress(`  round ${round + 1} of ${size.rounds}`);
      for (const { id, bytes, samples } of inTurn(all, round)) samples.push(await runOnce(id, bytes, size));
    }
    const results = ids.map((id) => {
      const cells = all.filter((cell) => cell.id === id).map(summariseCell);
      const growthOf = (name) => growth(cells[0][name], cells.at(-1)[name]);
      return { id, cells, growth: { pssMB: growthOf("pssMB"), rssMB: growthOf("rssMB") } };
    });
    const errors = all.flatMap(({ samples }) => samples.flatMap((sample) => sample.errors));
    return {
      versions,
      errors,
      data: { ...size, results },
      tables: tabulate(results, size),
      charts: chart(results, size),
    };
  },
};

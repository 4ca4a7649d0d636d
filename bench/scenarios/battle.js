import { join } from "node:path";
import { CONTENDERS, entrants, installContenders } from "../contenders/index.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { figure } from "../harness/report.js";
import { inTurn } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { BENCH } from "../harness/tools.js";
import { limitOf, peakRss } from "../harness/usage.js";
import { checkPortReuse, describeErrors, installTool, Stage } from "../tools/stage.js";

const SIZES = { tiny: [100], quick: [1000], full: [2000, 5000, 10_000, 20_000, 30_000] };
const DEFAULTS = {
  quick: ["native", "nginx", "haproxy"],
  full: ["native", "nginx", "haproxy", "haproxy-hitch", "direct"],
};
const AT_A_TIME = 100;
const WORKERS = 2;
/** thor limits the handshakes in progress, not the connections that await their echo or their close. */
const MOST_OPEN = 4000;

const modeOf = (tls) => (tls ? "TLS" : "plain");

/**
 * @typedef {object} Result
 * @property {number} [handshakeMs] a mean, as is the latency
 * @property {number} [latencyMs]
 * @property {number} seconds
 * @property {number} [peakMB]
 * @property {number} [cost] µs of the proxy's CPU per connection
 * @property {string} limit
 * @property {number} completed connections that got their own message back
 * @property {number} failed all the others
 * @property {string[]} errors
 */

/**
 * @param {Stage} stage
 * @param {{connections: number, tls: boolean}} plan
 * @param {object} [env]
 * @returns {Promise<Result>}
 */
export async function runThor(stage, { connections, tls }, env) {
  const { site } = stage.proxy;
  const url = tls ? `wss://${site.tlsAddresses[0]}` : `ws://${site.addresses[0]}`;
  const args = ["--amount", connections, "--concurrent", AT_A_TIME, "--messages", 1, "--workers", WORKERS, "--masked"];
  const seen = await stage.observe("thor", [...args, "--generator", join(BENCH, "tools/thor-check.cjs")], url, env);
  const { opened, echoed, wrong, seconds, shares, served } = seen;
  const completed = Math.max(0, Math.min(echoed - wrong, served.messages));
  const failed = connections - completed;
  const errors = describeErrors(seen.errors);
  if (failed > 0) errors.push(`${failed} of ${connections} connections got no echo from the backend`);
  if (served.connections !== connections || served.messages !== connections) {
    errors.push(`the backend saw ${served.connections} connections and ${served.messages} messages`);
  }
  const pids = stage.proxy.pids();
  const figures = {
    handshakeMs: seen.handshakeMs / opened,
    latencyMs: seen.latencyMs / echoed,
    seconds,
    peakMB: pids.length > 0 ? pids.reduce((sum, pid) => sum + peakRss(pid), 0) / 1024 : undefined,
    cost: seen.proxyMicroseconds / connections,
  };
  return { ...(errors.length === 0 && figures), limit: limitOf(shares), shares, served, completed, failed, errors };
}

/**
 * @param {{id: string, connections: number, tls: boolean}} plan
 * @returns {Promise<Result | undefined>} nothing if the contender has no such listener
 */
function measure(plan) {
  const onTestbed = async (testbed) => {
    const stage = await Stage.start(testbed, plan.id, "echo", MOST_OPEN);
    const { addresses, tlsAddresses, cert } = stage.proxy.site;
    if ((plan.tls ? tlsAddresses : addresses).length === 0) return undefined;
    return runThor(stage, plan, plan.tls && plan.id !== "target" ? { NODE_EXTRA_CA_CERTS: cert } : {});
  };
  return Testbed.use(onTestbed, { backends: 0 });
}

/**
 * @param {string[]} ids
 * @param {import("../harness/options.js").Options} options
 * @returns {{id: string, connections: number, tls: boolean}[]} smallest first, and the contenders in rotation
 */
function plansFor(ids, { size, peersTls = Infinity }) {
  const takesPart = (id, connections, tls) =>
    id !== (tls ? "direct" : "haproxy-hitch") && (!tls || id === "native" || connections <= peersTls);
  return SIZES[size].flatMap((connections, step) =>
    [false, true].flatMap((tls) =>
      inTurn(ids, step)
        .filter((id) => takesPart(id, connections, tls))
        .map((id) => ({ id, connections, tls })),
    ),
  );
}

function tableOf(runs, ids, tls) {
  const head = ["Contender", "Connections", "Handshake, ms", "Latency, ms", "Total, s", "Peak, MB", "CPU, µs"];
  const rows = runs
    .filter((run) => run.tls === tls)
    .toSorted((a, b) => a.connections - b.connections || ids.indexOf(a.id) - ids.indexOf(b.id))
    .map((run) => [
      run.name,
      run.connections.toLocaleString("en-US"),
      ...[run.handshakeMs, run.latencyMs, run.seconds, run.peakMB, run.cost].map(figure),
      run.limit,
      String(run.failed),
    ]);
  return {
    title: `thor, ${modeOf(tls)}: the mean handshake and latency, the proxy's peak RSS, and its CPU per connection. One run each.`,
    rows: [[...head, "Limit", "Errors"], ...rows],
  };
}

function chartsOf(runs, ids, tls) {
  const categories = [...new Set(runs.map((run) => run.connections))];
  const find = (id, size) => runs.find((run) => run.id === id && run.tls === tls && run.connections === size);
  const chart = (name, field, yLabel) => ({
    name: `battle-${name}-${modeOf(tls).toLowerCase()}`,
    title: `thor, ${modeOf(tls)}`,
    kind: categories.length > 1 ? "lines" : "bars",
    ...{ xLabel: "Connections", yLabel, categories },
    series: ids
      .map((id) => ({ name: CONTENDERS[id].name, values: categories.map((size) => find(id, size)?.[field] || null) }))
      .filter(({ values }) => values.some(Boolean)),
  });
  const charts = [
    chart("handshake", "handshakeMs", "Mean handshake, ms"),
    chart("cpu", "cost", "CPU per connection, µs"),
  ];
  return charts.filter(({ series }) => series.length > 0);
}

/** @type {import("./index.js").Scenario} */
export const battle = {
  summary: "thor's WebSocket connections, 100 at a time with one message each, plain and over TLS",

  async run(options) {
    const ids = entrants(options, DEFAULTS);
    checkRoom({ connections: Math.min(MOST_OPEN, SIZES[options.size].at(-1)), memoryMB: 500 });
    checkPortReuse(SIZES[options.size].at(-1));
    const versions = [...(await installContenders(ids)), await installTool("thor")];
    const plans = plansFor(ids, options);
    const runs = [];
    for (const [index, plan] of plans.entries()) {
      const { name } = CONTENDERS[plan.id];
      const title = `${name}, ${plan.connections} connections, ${modeOf(plan.tls)}`;
      progress(`[${index + 1}/${plans.length}] thor: ${title}`);
      const result = await measure(plan);
      if (result) runs.push({ ...plan, name, ...result, errors: result.errors.map((line) => `${title}: ${line}`) });
    }
    return {
      tables: [false, true].map((tls) => tableOf(runs, ids, tls)),
      charts: [false, true].flatMap((tls) => chartsOf(runs, ids, tls)),
      versions,
      errors: runs.flatMap((run) => run.errors),
      data: { runs },
    };
  },
};

// What fanout and pubsub do alike: start an example app behind each contender in turn, and measure a pool's phases.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { CONTENDERS, installContenders } from "../contenders/index.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { inTurn } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { fromNpm, ROOT } from "../harness/tools.js";
import { limitOf, memoryOf, microsecondsBetween, threadTimes } from "../harness/usage.js";
import { ClientPool } from "./client-pool.js";

/** These leave room under a limit of 20,000 open files for connections that spread unevenly. */
const CLIENTS_PER_WORKER = 6500;
const CLIENTS_PER_PROCESS = 12_500;
const SPARE_CONNECTIONS = 500;
/** Over the load, the proxy, the app and the kernel, with the hungriest proxy. */
const MB_PER_CLIENT = 0.15;
const TIMEOUT_MS = 10_000;

export const DEFAULT_CONTENDERS = {
  quick: ["native", "nginx", "direct"],
  full: ["native", "nginx", "haproxy", "direct"],
};

/**
 * @typedef {object} Sample
 * @property {number} delivered
 * @property {number} rate deliveries a second
 * @property {number} [p50] milliseconds, as are p99 and max
 * @property {number} [p99]
 * @property {number} [max]
 * @property {number} [cost] the proxy's µs of CPU for each delivery
 * @property {number} [memory] the proxy's PSS in MB
 * @property {{proxy?: number, load?: number, backend?: number}} shares of a core
 * @property {string} limit
 * @property {Record<string, number>} errors
 */

/** @typedef {Sample & {contender: string, round: number, series: string, clients: number, phase: string}} Result */

/**
 * A pool that grows in steps, and goes through the same phases at each.
 * @typedef {object} Series
 * @property {string} name
 * @property {Pick<import("./client-pool.js").Plan, "kind" | "topics" | "length">} plan
 * @property {number[]} sizes
 */

/**
 * @typedef {object} Trial
 * @property {string[]} app its file under examples/, and its flags
 * @property {Series[]} series
 * @property {Record<string, import("./client-pool.js").Phase>} phases
 * @property {number} warmup unmeasured seconds of each phase at a series' first size
 * @property {number} rounds
 * @property {number} [repeatUpTo] larger sizes take long to connect, and run in the first round only
 */

/**
 * @param {Testbed} testbed
 * @param {string[]} app
 * @param {number} count
 */
async function startApps(testbed, [file, ...flags], count) {
  for (let place = 0; place < count; place++) {
    const peer = place > 0 ? ["--peer", testbed.backends[0]] : [];
    const command = [process.execPath, join(ROOT, "examples", file), "--port", "0", ...flags, ...peer];
    const ready = await testbed
      .launchBackend(command, false)
      .nextLine((line) => place === 0 || line.includes("linked"));
    testbed.backends.push(`127.0.0.1:${/port (\d+)/.exec(ready)[1]}`);
  }
}

/**
 * One core is too little for the load and the apps, so they are not pinned, and have all that the proxy leaves.
 * @param {Sample["shares"]} shares
 * @param {number} processes of each
 * @returns {string}
 */
function limitFor({ proxy, load, backend }, processes) {
  const room = Math.min(availableParallelism() - (proxy || 0), processes);
  return limitOf({ proxy, load: load / room, backend: backend / room });
}

/**
 * @param {Record<"proxy" | "load" | "backend", number[]>} pids
 * @param {() => Promise<import("./client-pool.js").Delivery>} run
 * @returns {Promise<Sample>}
 */
async function measure(pids, run) {
  const parts = Object.entries(pids).filter(([, list]) => list.length > 0);
  const before = parts.map(([, list]) => threadTimes(list));
  const { delivered, seconds, latency, errors } = await run();
  const used = parts.map(([part, list], at) => [part, microsecondsBetween(before[at], threadTimes(list))]);
  const shares = Object.fromEntries(used.map(([part, microseconds]) => [part, microseconds / 1e6 / seconds]));
  const ofProxy = pids.proxy.length > 0 && {
    cost: (shares.proxy * seconds * 1e6) / delivered,
    memory: memoryOf(pids.proxy).pss / 1024,
  };
  return {
    delivered,
    rate: delivered / seconds,
    ...latency,
    ...ofProxy,
    shares,
    limit: limitFor(shares, pids.load.length),
    errors,
  };
}

/**
 * @param {ClientPool} pool
 * @param {Series} series
 * @param {Trial} trial
 * @param {() => Parameters<typeof measure>[0]} pids
 * @returns {AsyncGenerator<Sample & {series: string, clients: number, phase: string}>}
 */
async function* runSeries(pool, { name, sizes }, { phases, warmup }, pids) {
  for (const clients of sizes) {
    await pool.growTo(clients);
    for (const [phaseName, phase] of Object.entries(phases)) {
      if (clients === sizes[0]) await pool.warmUp({ ...phase, seconds: warmup });
      yield { series: name, clients, phase: phaseName, ...(await measure(pids(), () => pool.run(phase))) };
    }
  }
}

/**
 * @param {string[]} contenders
 * @param {Trial} trial
 * @returns {Promise<{results: Result[], versions: string[], errors: string[], layout: string}>}
 */
export async function runTrial(contenders, trial) {
  const most = Math.max(...trial.series.flatMap(({ sizes }) => sizes));
  const workers = Math.ceil(most / CLIENTS_PER_WORKER);
  const processes = Math.max(2, Math.ceil(most / CLIENTS_PER_PROCESS));
  const connections = most + SPARE_CONNECTIONS;
  checkRoom({ connections, workers, backends: processes, memoryMB: most * MB_PER_CLIENT });
  await fromNpm();
  const versions = await installContenders(contenders);

  const results = [];
  async function takeTurn(testbed, contender, round) {
    // A target has apps of its own behind it.
    if (contender !== "target") await startApps(testbed, trial.app, processes);
    const proxy = await testbed.startProxy(contender, { connections, workers });
    const { addresses, host } = proxy.site;
    for (const series of trial.series) {
      progress(`[round ${round + 1}/${trial.rounds}] ${proxy.name}: ${series.name}`);
      const plan = { ...series.plan, processes, addresses, host, timeoutMs: TIMEOUT_MS };
      const pool = new ClientPool(plan, (name, command) => testbed.launch(name, command));
      const pids = () => ({ proxy: proxy.pids(), load: pool.pids(), backend: testbed.backendPids() });
      const sizes = series.sizes.filter((size) => round === 0 || size <= (trial.repeatUpTo ?? Infinity));
      for await (const sample of runSeries(pool, { ...series, sizes }, trial, pids)) {
        results.push({ contender, round, ...sample });
      }
      await pool.stop();
    }
  }
  for (let round = 0; round < trial.rounds; round++) {
    for (const contender of inTurn(contenders, round)) {
      await Testbed.use((testbed) => takeTurn(testbed, contender, round), { backends: 0 });
    }
  }

  const errors = results.flatMap(({ contender, series, clients, phase, errors }) =>
    Object.entries(errors).map(
      ([fault, count]) => `${CONTENDERS[contender].name}, ${series}, ${clients} clients, ${phase}: ${count} × ${fault}`,
    ),
  );
  const layout = `Proxy workers: ${workers}. App instances: ${processes}. Load processes: ${processes}.`;
  return { results, versions, errors, layout };
}

import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "./failure.js";
import { openFileLimit } from "./machine.js";
import { progress } from "./progress.js";
import { inTurn, summarise } from "./statistics.js";
import { Testbed } from "./testbed.js";
import { memoryOf, microsecondsBetween, threadTimes } from "./usage.js";

/** Seconds of unmeasured load before each round, to refill caches and pools after the others' turns. */
const LEAD_IN = 0.1;
const WARMUP_WITHOUT_JIT = 0.3;
/** How long a proxy is left alone before its memory is read. */
const SETTLE_MS = 300;
const SPARE_CONNECTIONS = 200;
const SPARE_FILES = 600;

/**
 * @typedef {object} Measurement
 * @property {import("./statistics.js").Summary} [cost] µs of CPU per operation, or KB per tunnel
 * @property {import("./statistics.js").Summary} [rate] operations a second
 * @property {import("./statistics.js").Summary} [busy] the share of its core that the proxy used
 * @property {number} failed
 * @property {string[]} errors
 */

/**
 * @param {import("./testbed.js").Proxy} proxy
 * @param {import("./load.js").Load} load
 * @param {number} seconds
 * @returns {Promise<{cost: number, rate: number, busy: number} | undefined>} nothing for a round that went wrong
 */
async function cpuRound(proxy, load, seconds) {
  await load.run(LEAD_IN);
  const before = threadTimes(proxy.pids());
  const burst = await load.run(seconds);
  const used = microsecondsBetween(before, threadTimes(proxy.pids()));
  if (used === undefined || Object.keys(burst.errors).length > 0) return undefined;
  return { cost: used / burst.operations, rate: burst.operations / burst.seconds, busy: used / 1e6 / burst.seconds };
}

/**
 * CPU per operation of each proxy, in interleaved rounds.
 * @param {Testbed} testbed
 * @param {import("./testbed.js").Proxy[]} proxies
 * @param {import("./load.js").Plan} plan
 * @param {import("./options.js").Options} options
 * @returns {Promise<Measurement[]>} in the order of `proxies`
 */
export async function compareCpu(testbed, proxies, plan, { rounds, seconds, warmup, profile }) {
  const entrants = proxies.map((proxy) => ({ proxy, load: testbed.startLoad(proxy, plan), samples: [], lost: 0 }));
  for (const { proxy, load } of entrants) await load.run(proxy.jit ? warmup : WARMUP_WITHOUT_JIT);
  for (let round = 0; round < (profile ? 1 : rounds); round++) {
    for (const entrant of inTurn(entrants, round)) {
      const { proxy, load } = entrant;
      if (profile) progress(`Holding the load on ${proxy.name} for ${profile} s: ${describePids(proxy)}`);
      const sample = await cpuRound(proxy, load, profile ?? seconds);
      if (sample) entrant.samples.push(sample);
      else entrant.lost++;
    }
  }
  return entrants.map(({ proxy, load, samples, lost }) => {
    const summaryOf = (name) => summarise(samples.map((sample) => sample[name]));
    const errors = load.describeErrors(proxy.name);
    if (lost > 0) errors.push(`${proxy.name}: ${lost} rounds left out, for errors or a thread that ended`);
    return { cost: summaryOf("cost"), rate: summaryOf("rate"), busy: summaryOf("busy"), failed: load.failed, errors };
  });
}

/**
 * @param {import("./testbed.js").Proxy} proxy
 * @returns {string} its pids, and which of them is the worker
 */
function describePids(proxy) {
  const pids = proxy.pids();
  const timeOf = (pid) => microsecondsBetween(new Map(), threadTimes([pid]));
  const [busiest] = pids.toSorted((a, b) => timeOf(b) - timeOf(a));
  return `pids ${pids.join(",")}, busiest ${busiest}`;
}

/**
 * @param {import("../contenders/index.js").Contender} contender
 * @param {import("./load.js").Plan} plan
 * @param {number} [profile] seconds to hold the tunnels for
 * @returns {Promise<{perTunnel: number, load: import("./load.js").Load}>}
 */
function memoryRound(contender, plan, profile) {
  return Testbed.use(async (testbed) => {
    const proxy = await testbed.startProxy(contender, { connections: plan.connections + SPARE_CONNECTIONS });
    const load = testbed.startLoad(proxy, plan);
    await sleep(SETTLE_MS);
    const before = memoryOf(proxy.pids());
    await load.run("once");
    await sleep(SETTLE_MS);
    const after = memoryOf(proxy.pids());
    if (profile) {
      progress(`Holding the tunnels of ${proxy.name} for ${profile} s: ${describePids(proxy)}`);
      await sleep(profile * 1000);
    }
    // A second message shows that every tunnel was still held.
    await load.run("once");
    return { perTunnel: (after.pss - before.pss) / plan.connections, load };
  });
}

/**
 * @param {number} tunnels
 * @throws {Failure} if a proxy could not open two files for each
 */
export function checkRoomForTunnels(tunnels) {
  const needed = 2 * (tunnels + SPARE_CONNECTIONS) + SPARE_FILES;
  if (openFileLimit() >= needed) return;
  throw new Failure(
    `${tunnels} tunnels need ${needed} open files, and the limit is ${openFileLimit()}.\n` +
      "Raise the hard limit (ulimit -Hn), or lower --tunnels.",
  );
}

/**
 * Memory per idle tunnel of each contender, from a fresh start in every round. One runs at a time, since processes
 * that share a library would change each other's PSS.
 * @param {import("../contenders/index.js").Contender[]} contenders
 * @param {import("./load.js").Plan} plan
 * @param {import("./options.js").Options} options
 * @returns {Promise<Measurement[]>} in the order of `contenders`
 */
export async function compareMemory(contenders, plan, { memoryRounds, profile }) {
  const entrants = contenders.map((contender) => ({ contender, samples: [], failed: 0, errors: [] }));
  for (let round = 0; round < (profile ? 1 : memoryRounds); round++) {
    for (const entrant of inTurn(entrants, round)) {
      const { perTunnel, load } = await memoryRound(entrant.contender, plan, profile);
      if (load.failed === 0) entrant.samples.push(perTunnel);
      entrant.failed += load.failed;
      entrant.errors.push(...load.describeErrors(entrant.contender.name));
    }
  }
  return entrants.map(({ samples, failed, errors }) => ({ cost: summarise(samples), failed, errors }));
}

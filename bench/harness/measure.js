import { setTimeout as sleep } from "node:timers/promises";
import { describePids, recordWorker } from "./profile.js";
import { progress } from "./progress.js";
import { inTurn, summarise, toAndFro } from "./statistics.js";
import { Testbed } from "./testbed.js";
import { limitOf, memoryOf, microsecondsBetween, threadTimes } from "./usage.js";

/** Seconds of load before each round, to refill caches and pools after the others' turns. */
const LEAD_IN = 0.02;
const WARMUP_WITHOUT_JIT = 0.2;
/** The proxies' use of CPU with no load is the median of these, which passes over a late collection. */
const IDLE_SPELLS = 3;
const IDLE_SPELL_MS = 100;
/** How long a proxy is left alone before its memory is read. */
const SETTLE_MS = 300;
export const SPARE_CONNECTIONS = 200;
/** Stalled replies wait in the kernel too, whose memory for TCP is limited. */
const MOST_STALLED_STREAMS = 4096;
const STALLED_BACKEND_FLAGS = ["--send-buffer", "32768"];

/**
 * @typedef {object} Measurement
 * @property {(number | undefined)[]} rounds µs of CPU per operation, KB per connection or MB/s; a gap for a lost round
 * @property {import("./statistics.js").Summary} [cost] of those
 * @property {number} [overall] all the CPU time since the warm-up, over all the operations
 * @property {number} [betweenRounds] the share of that time that was spent with no load
 * @property {number} [idleShare] of a core, which it uses with no load at all
 * @property {import("./statistics.js").Summary} [rate] operations a second
 * @property {{proxy?: number, load: number, backend: number}} [shares] of a core
 * @property {string} [limit]
 * @property {number} [operations] with those of the warm-up
 * @property {number} failed
 * @property {string[]} errors
 */

const total = (items, name) => items.reduce((sum, item) => sum + item[name], 0);

/** One proxy's turns under one load. */
class Turns {
  /** Times are in µs, and NaN where a thread ended with its share unknown. */
  #turns = [];
  #warmOperations = 0;
  #pids;
  #timesAfterTurn;
  #turnEndedAt = 0;
  /** µs of CPU in each ms. */
  #idleRate = 0;

  /**
   * @param {Testbed} testbed
   * @param {import("./testbed.js").Proxy} proxy
   * @param {import("./load.js").Plan} plan
   */
  constructor(testbed, proxy, plan) {
    this.testbed = testbed;
    this.proxy = proxy;
    this.load = testbed.startLoad(proxy, plan);
  }

  /** @param {number} seconds */
  async warmUp(seconds) {
    this.#warmOperations += (await this.load.run(seconds)).operations;
    this.#pids ??= { proxy: this.proxy.pids(), load: this.load.pids(), backend: this.testbed.backendPids() };
  }

  #times() {
    const { proxy, load, backend } = this.#pids;
    return { proxy: threadTimes(proxy), load: threadTimes(load), backend: threadTimes(backend) };
  }

  /** @param {number} seconds */
  async take(seconds) {
    const atStart = this.endPause();
    const leadIn = await this.load.run(LEAD_IN);
    const before = this.#times();
    const burst = await this.load.run(seconds);
    const after = this.#times();
    const used = (role) => microsecondsBetween(before[role], after[role]) ?? NaN;
    this.#timesAfterTurn = after.proxy;
    this.#turnEndedAt = performance.now();
    this.#turns.push({
      ...{ operations: burst.operations, seconds: burst.seconds, leadInOperations: leadIn.operations },
      ...{ proxy: used("proxy"), load: used("load"), backend: used("backend") },
      leadIn: microsecondsBetween(atStart, before.proxy) ?? NaN,
      isRight: Object.keys(burst.errors).length === 0,
    });
  }

  /**
   * Charges the last turn with what the proxy has done since, such as compiling or collecting garbage.
   * @returns {Map<string, number>} its threads' times
   */
  endPause() {
    const times = threadTimes(this.#pids.proxy);
    const turn = this.#turns.at(-1);
    if (turn) {
      turn.pause = microsecondsBetween(this.#timesAfterTurn, times) ?? NaN;
      turn.pauseMs = performance.now() - this.#turnEndedAt;
    }
    return times;
  }

  /** Timers tick with or without load. Charging a whole pause's ticks would make a cost grow with the field. */
  async watchIdling() {
    const rates = [];
    while (rates.length < IDLE_SPELLS) {
      const [before, began] = [threadTimes(this.#pids.proxy), performance.now()];
      await sleep(IDLE_SPELL_MS);
      rates.push((microsecondsBetween(before, threadTimes(this.#pids.proxy)) ?? 0) / (performance.now() - began));
    }
    this.#idleRate = summarise(rates).median;
  }

  /** @returns {Measurement} */
  result() {
    const right = this.#turns.filter(({ isRight }) => isRight);
    const timed = this.#pids.proxy.length > 0 ? right.filter((turn) => turn.proxy + turn.leadIn + turn.pause > 0) : [];
    const untimed = this.#pids.proxy.length > 0 ? right.length - timed.length : 0;
    if (untimed > 0) progress(`  ${this.proxy.name}: ${untimed} rounds are left out, in which a thread ended`);
    for (const turn of timed) turn.deferred = Math.max(0, turn.pause - this.#idleRate * turn.pauseMs);
    const costOf = (turn) => (turn.proxy + turn.deferred) / turn.operations;
    const used = total(timed, "proxy") + total(timed, "leadIn") + total(timed, "deferred");
    const operationsIn = (turns) => total(turns, "operations") + total(turns, "leadInOperations");
    const shareOf = (turns, role) => total(turns, role) / 1e6 / total(turns, "seconds");
    const shares = { proxy: shareOf(timed, "proxy"), load: shareOf(right, "load"), backend: shareOf(right, "backend") };
    return {
      rounds: this.#turns.map((turn) => (timed.includes(turn) ? costOf(turn) : undefined)),
      cost: summarise(timed.map(costOf)),
      overall: used / operationsIn(timed),
      betweenRounds: total(timed, "deferred") / used,
      idleShare: this.#idleRate / 1000,
      rate: summarise(right.map(({ operations, seconds }) => operations / seconds)),
      shares,
      limit: limitOf(shares),
      operations: this.#warmOperations + operationsIn(this.#turns),
      failed: this.load.failed,
      errors: this.load.describeErrors(this.proxy.name),
    };
  }
}

/**
 * CPU per operation of each proxy, in many short interleaved rounds.
 * @param {Testbed} testbed
 * @param {import("./testbed.js").Proxy[]} proxies those that will be compared should be neighbours
 * @param {import("./load.js").Plan | import("./load.js").Plan[]} plan one for all, or one for each
 * @param {import("./options.js").Options} options
 * @returns {Promise<Measurement[]>} in the order of `proxies`
 */
export async function compareCpu(testbed, proxies, plan, { rounds, seconds, warmup, profile, perf }) {
  const entrants = proxies.map((proxy, place) => new Turns(testbed, proxy, Array.isArray(plan) ? plan[place] : plan));
  for (const turns of entrants) await turns.warmUp(turns.proxy.jit ? warmup : Math.min(warmup, WARMUP_WITHOUT_JIT));
  // The first to be warmed up have let their backend connections go by now.
  for (const turns of entrants) await turns.warmUp(LEAD_IN);
  for (let round = 0; round < (profile ? 1 : rounds); round++) {
    for (const turns of toAndFro(entrants, round)) {
      if (profile) progress(`Holding the load on ${turns.proxy.name} for ${profile} s: ${describePids(turns.proxy)}`);
      await Promise.all([turns.take(profile ?? seconds), perf && recordWorker(turns.proxy, profile, perf)]);
    }
  }
  for (const turns of entrants) turns.endPause();
  await Promise.all(entrants.map((turns) => turns.watchIdling()));
  return entrants.map((turns) => turns.result());
}

/** @typedef {{sample: number, load: import("./load.js").Load}} Round */

/**
 * @param {import("../contenders/index.js").Contender} contender
 * @param {import("./load.js").Plan} plan
 * @param {number} [profile] seconds to hold the connections for
 * @returns {Promise<Round>} KB per connection
 */
function memoryRound(contender, plan, profile) {
  const measure = async (testbed) => {
    // Each stream takes a connection to the backend.
    const connections = plan.connections * (plan.streams ?? 1) + SPARE_CONNECTIONS;
    const proxy = await testbed.startProxy(contender, { connections });
    const load = testbed.startLoad(proxy, plan);
    await sleep(SETTLE_MS);
    const before = memoryOf(proxy.pids());
    await load.run("once");
    await sleep(SETTLE_MS);
    const after = memoryOf(proxy.pids());
    if (profile) {
      progress(`Holding the connections of ${proxy.name} for ${profile} s: ${describePids(proxy)}`);
      await sleep(profile * 1000);
    }
    // A second operation shows that every connection was still held, and reads stalled replies to their ends.
    await load.run("once");
    return { sample: (after.pss - before.pss) / plan.connections, load };
  };
  return Testbed.use(measure, { flags: plan.workload === "stall" ? STALLED_BACKEND_FLAGS : [] });
}

/**
 * @param {import("../contenders/index.js").Contender} contender
 * @param {import("./load.js").Plan} plan
 * @param {import("./testbed.js").Site["tuning"]} tuning
 * @returns {Promise<Round>} MB/s of the first body on a new connection, whose windows have had no time to grow
 */
function speedRound(contender, plan, tuning) {
  return Testbed.use(async (testbed) => {
    const load = testbed.startLoad(await testbed.startProxy(contender, { tuning }), plan);
    await load.run("connect");
    const { operations, seconds } = await load.run("once");
    return { sample: (operations * plan.bytes) / 1e6 / seconds, load };
  });
}

/**
 * One contender runs at a time, since processes that share a library would change each other's PSS.
 * @param {import("../contenders/index.js").Contender[]} contenders
 * @param {number} rounds
 * @param {(contender: import("../contenders/index.js").Contender) => Promise<Round>} measure
 * @returns {Promise<Measurement[]>} in the order of `contenders`
 */
async function compareAlone(contenders, rounds, measure) {
  const entrants = contenders.map((contender) => ({ contender, samples: [], failed: 0, errors: [] }));
  for (let round = 0; round < rounds; round++) {
    for (const entrant of inTurn(entrants, round)) {
      const { sample, load } = await measure(entrant.contender);
      entrant.samples.push(load.failed === 0 ? sample : undefined);
      entrant.failed += load.failed;
      entrant.errors.push(...load.describeErrors(entrant.contender.name));
    }
  }
  return entrants.map(({ samples, failed, errors }) => ({
    rounds: samples,
    cost: summarise(samples.filter(Number.isFinite)),
    failed,
    errors,
  }));
}

/**
 * Memory per connection of each contender, from a fresh start in every round.
 * @param {import("../contenders/index.js").Contender[]} contenders
 * @param {import("./load.js").Plan} plan
 * @param {import("./options.js").Options} options
 * @returns {Promise<Measurement[]>} in the order of `contenders`
 */
export function compareMemory(contenders, plan, { tunnels, memoryRounds, profile }) {
  const streams = plan.workload === "stall" ? Math.min(tunnels, MOST_STALLED_STREAMS) : tunnels;
  const sized = { ...plan, connections: Math.ceil(streams / (plan.streams ?? 1)) };
  return compareAlone(contenders, profile ? 1 : memoryRounds, (contender) => memoryRound(contender, sized, profile));
}

/**
 * The speed of one body through each contender, from a fresh start in every round.
 * @param {import("../contenders/index.js").Contender[]} contenders
 * @param {Pick<import("../rows.js").Row, "plan" | "tuning">} row
 * @param {import("./options.js").Options} options
 * @returns {Promise<Measurement[]>} in the order of `contenders`
 */
export function compareSpeed(contenders, { plan, tuning }, { memoryRounds }) {
  return compareAlone(contenders, memoryRounds, (contender) => speedRound(contender, plan, tuning));
}

import { isAlive } from "../../testkit/processes.js";
import { router2g } from "../contenders/router2g.js";
import {
  describeCloses,
  describeErrors,
  addressOf,
  errorsOf,
  SPARE,
  startApp,
  startClients,
  sum,
  WORKERS,
} from "../deploys/programs.js";
import { OPERATORS } from "../deploys/operators.js";
import { tell } from "../harness/commands.js";
import { holdsWithin } from "../deploys/waiting.js";
import { progress } from "../harness/progress.js";
import { figure, whole } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { descriptorsOf } from "../harness/usage.js";
import { runOnTransports } from "./on-transports.js";

/** On the portable transport the WebSockets never leave the first workers, so later upgrades show little. */
const SIZES = {
  tiny: { upgrades: { native: 2, portable: 1 }, slow: 4, everyMs: 250, pauseMs: 100, deadlineMs: 2000 },
  quick: { upgrades: { native: 10, portable: 2 }, slow: 8, everyMs: 500, deadlineMs: 10_000 },
  full: { upgrades: { native: 10, portable: 2 }, slow: 16, everyMs: 3000, deadlineMs: 30_000 },
};
/** A generation that took over may hold a few descriptors that the first did not. */
const SUCCESSORS_DESCRIPTORS = 8;
/** How many readings a count of descriptors is the least of, since a connection may be on its way out. */
const READINGS = 5;
const LEAVING_MS = 30_000;

/** One router, its app and its clients, through a series of upgrades. */
class Series {
  /** @type {string[]} */
  errors = [];
  /** @type {{seconds: number, moved: number, stayed: number}[]} */
  upgrades = [];
  /** @type {number[]} */
  #replaced = [];

  constructor(id, { proxy, app, clients }) {
    Object.assign(this, { operator: OPERATORS[id], proxy, app, clients });
  }

  /** @type {(holds: boolean, otherwise: string) => void} */
  require(holds, otherwise) {
    if (!holds) this.errors.push(`${this.proxy.name}: ${otherwise}`);
  }

  reports() {
    return Promise.all([this.clients, this.app].map((program) => tell(program, "report")));
  }

  /** @param {number} slow */
  async untilBackedUp(slow) {
    const isBackedUp = async () => sum((await this.reports()).map(({ blocked }) => blocked)) === slow;
    this.require(await holdsWithin(isBackedUp), "a slow reader never held its sender back");
  }

  async upgrade() {
    this.#replaced.push(...(await this.operator.replaceable(this.proxy)));
    const began = performance.now();
    const { moved, stayed } = await this.operator.upgrade(this.proxy);
    const seconds = (performance.now() - began) / 1000;
    this.upgrades.push({ seconds, moved, stayed: sum(stayed) });
    progress(`  ${this.proxy.name}: ${moved} moved and ${sum(stayed)} stayed, in ${figure(seconds)} s`);
    await tell(this.clients, "awaitAnswers");
  }

  /** @param {number} timeoutMs */
  async untilOldAreGone(timeoutMs) {
    await holdsWithin(() => !this.#replaced.some(isAlive), timeoutMs);
    return new Set(this.#replaced.filter(isAlive)).size;
  }

  /**
   * Stops the requests, whose connections would be counted.
   * @param {number} [expected] a count to wait for
   * @returns {Promise<number>} those of all the router's processes, less two for each WebSocket
   */
  async spareDescriptors(expected = Infinity) {
    await tell(this.clients, "stopRequests");
    await tell(this.app, "closeIdle");
    const { open } = await tell(this.clients, "report");
    const counts = [];
    await holdsWithin(
      () => counts.push(descriptorsOf(this.proxy.pids()) - 2 * open) >= READINGS && counts.at(-1) <= expected,
    );
    return Math.min(...counts);
  }
}

/**
 * @param {Series} series
 * @param {{upgrades: number, websockets: number, slow: number}} plan
 */
async function moveAll(series, { upgrades, websockets, slow }) {
  await series.untilBackedUp(slow);
  const before = await series.spareDescriptors();
  await tell(series.clients, "startRequests");
  await series.upgrade();
  await series.untilOldAreGone(LEAVING_MS);
  const afterFirst = await series.spareDescriptors(before + SUCCESSORS_DESCRIPTORS);
  await tell(series.clients, "startRequests");
  while (series.upgrades.length < upgrades) await series.upgrade();
  const left = await series.untilOldAreGone(LEAVING_MS);
  const limit = Math.min(afterFirst, before + SUCCESSORS_DESCRIPTORS);
  const after = await series.spareDescriptors(limit);

  await tell(series.app, "hurry");
  await tell(series.clients, "finish");
  const [{ finished }] = await series.reports();
  series.require(finished === websockets, `only ${finished} of ${websockets} WebSockets reached their last message`);
  return { left, descriptors: { before, after, limit } };
}

/**
 * @param {Series} series
 * @param {{upgrades: number, websockets: number, deadlineMs: number, drainMs: number}} plan
 */
async function leaveAllBehind(series, { upgrades, websockets, deadlineMs, drainMs }) {
  const before = await series.spareDescriptors();
  await tell(series.clients, "startRequests");
  const began = Date.now();
  while (series.upgrades.length < upgrades) await series.upgrade();
  const left = await series.untilOldAreGone(deadlineMs + drainMs + LEAVING_MS);
  const limit = before + SUCCESSORS_DESCRIPTORS;
  await tell(series.clients, "finish");
  const after = await series.spareDescriptors(limit);

  const [client, app] = await series.reports();
  series.require(!(client.closedAt[0] < began + deadlineMs), "a WebSocket was closed before the deadline");
  for (const [end, { closes }] of Object.entries({ client, app })) {
    series.require(
      closes[1001] === websockets,
      `the ${end} got 1001 on ${closes[1001] ?? 0} of ${websockets} WebSockets`,
    );
  }
  return { left, descriptors: { before, after, limit } };
}

/**
 * @param {"native" | "portable"} id
 * @param {import("../harness/options.js").Options} options
 */
function runSeries(id, { size, websockets, drain }) {
  const moves = id === "native";
  const { upgrades, slow, everyMs, pauseMs, deadlineMs } = SIZES[size];
  const plan = { upgrades: upgrades[id], websockets, deadlineMs, drainMs: drain * 1000 };
  // A close frame cannot overtake a slow reader's backlog.
  plan.slow = moves ? Math.min(slow, websockets) : 0;
  const config = moves ? {} : { drain_timeout: `${plan.drainMs}ms`, upgrade: { deadline: `${deadlineMs}ms` } };
  const measure = async (testbed) => {
    const app = await startApp(testbed);
    testbed.backends = [app.address];
    const proxy = await testbed.startProxy(router2g(id, { config }), { workers: WORKERS, pinned: false });
    const clients = await startClients(testbed, {
      address: addressOf(proxy.site),
      websockets,
      everyMs,
      pauseMs,
      slow: plan.slow,
    });
    const series = new Series(id, { proxy, app: app.program, clients });
    const { left, descriptors } = await (moves ? moveAll : leaveAllBehind)(series, plan);

    await holdsWithin(async () => (await tell(app.program, "report")).open === 0);
    const [atClient, atApp] = await series.reports();
    series.require(left === 0, `${left} old processes were left`);
    series.require(
      descriptors.after <= descriptors.limit,
      `descriptors grew past ${descriptors.limit}, to ${descriptors.after}`,
    );
    const allowedCode = moves ? undefined : 1001;
    const errors = [
      ...series.errors,
      ...errorsOf(`${proxy.name}, at the client`, atClient, allowedCode),
      ...errorsOf(`${proxy.name}, at the app`, atApp, allowedCode),
      ...describeErrors(proxy.name, atClient.visits.failures),
    ];
    return { id, name: proxy.name, upgrades: series.upgrades, left, descriptors, atClient, atApp, errors };
  };
  return Testbed.use(measure, { backends: 0, needsTraffic: false });
}

/**
 * @param {object[]} results
 * @param {number} websockets
 */
function tabulate(results, websockets) {
  const measures = {
    Upgrades: ({ upgrades }) => String(upgrades.length),
    "The slowest, s": ({ upgrades }) => figure(Math.max(...upgrades.map(({ seconds }) => seconds))),
    "Messages checked": ({ atClient, atApp }) => whole(atClient.messages + atApp.messages),
    "MB checked": ({ atClient, atApp }) => whole((atClient.bytes + atApp.bytes) / 1e6),
    Faults: ({ atClient, atApp }) => whole(sum(atClient.faults) + sum(atApp.faults)),
    "WebSockets closed": ({ atClient }) => describeCloses(atClient.closes),
    "Requests and new WebSockets": ({ atClient }) => whole(atClient.visits.served),
    "Of those, failed": ({ atClient }) => whole(sum(atClient.visits.failures)),
    "Their worst time, ms": ({ atClient }) => whole(atClient.visits.worstMs),
    "Old processes left": ({ left }) => String(left),
    "Other descriptors, before and after": ({ descriptors }) => `${descriptors.before}, ${descriptors.after}`,
  };
  return {
    title: `${whole(websockets)} busy WebSockets, half of them over TLS 1.3, through one upgrade after another.`,
    rows: [
      ["Measure", ...results.map(({ name }) => name)],
      ...Object.entries(measures).map(([name, cellOf]) => [name, ...results.map(cellOf)]),
    ],
  };
}

/** @type {import("./index.js").Scenario} */
export const upgrades = {
  summary: "whether busy WebSockets pass through ten upgrades of router2g with every byte intact",

  run(options) {
    const needs = { scenario: "upgrades", connections: options.websockets + SPARE };
    const measure = async (id) => [await runSeries(id, options)];
    return runOnTransports(needs, options, measure, (results) => [tabulate(results, options.websockets)]);
  },
};

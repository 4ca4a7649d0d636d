import { command, ROUTER } from "../contenders/router2g.js";
import {
  describeCloses,
  describeErrors,
  addressOf,
  errorsOf,
  peakPerSecond,
  SPARE,
  startApp,
  startClients,
  sum,
  WORKERS,
} from "../deploys/programs.js";
import { nextAnswer, tell } from "../harness/commands.js";
import { holdsWithin } from "../deploys/waiting.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { figure, times, whole } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { runOnTransports } from "./on-transports.js";

/** Quiet enough that the clients' process sees each close when it comes, and not in bunches. */
const EVERY_MS = { tiny: 50, quick: 2000, full: 10_000 };
/** The busiest second may have this many times the reconnects of an even pace. */
const NEAR = 1.5;
/** In seconds. `register` keeps a quarter of a short timeout for the last closing handshakes, which may take 3 s. */
const LEAST_TIMEOUT = 12;

/** The two ways to be rid of an instance. Either ends with a signal to its `register`, and gives the seconds it allows. */
const WAYS = {
  "`register`, on SIGTERM": async (_proxy, _instance, drain) => Math.max(drain, LEAST_TIMEOUT),
  "`drain`": async (proxy, { address }, drain) => {
    await command(proxy, "drain", proxy.site.host, address, "--over", `${drain}s`);
    return drain;
  },
};

/**
 * @param {Testbed} testbed
 * @param {import("../harness/testbed.js").Proxy} proxy
 * @param {number} drain seconds
 */
async function startInstance(testbed, proxy, drain) {
  const { host, folder } = proxy.site;
  const flags = ["--state-dir", folder, "--drain-timeout", `${Math.max(drain, LEAST_TIMEOUT)}s`];
  const instance = await startApp(testbed, (port) => [ROUTER, "register", host, "--port", `${port}`, ...flags, "--"]);
  const isRouted = async () => (await command(proxy, "routes", "--json")).includes(`"${instance.address}"`);
  if (!(await holdsWithin(isRouted))) throw new Failure(`register did not announce ${instance.address}.`);
  return instance;
}

/**
 * @param {{proxy: object, clients: object, instance: object}} programs
 * @param {string} way
 * @param {number} drain seconds
 */
async function retire({ proxy, clients, instance }, way, drain) {
  const { open: held } = await tell(instance.program, "report");
  const began = Date.now();
  const allowed = await WAYS[way](proxy, instance, drain);
  instance.program.signal("SIGTERM");
  const atApp = await nextAnswer(instance.program);
  const seconds = (Date.now() - began) / 1000;
  await tell(clients, "awaitAnswers");
  const closedAt = (await tell(clients, "report")).closedAt.filter((time) => time >= began);
  const peak = peakPerSecond(closedAt);
  progress(`  ${proxy.name}: ${closedAt.length} closed in ${figure(seconds)} s, at most ${peak} a second`);
  return { way, held, closed: closedAt.length, seconds, pace: held / allowed, peak, atApp };
}

/**
 * @param {string} name
 * @param {object} step
 * @param {boolean} isTimed
 * @returns {string[]}
 */
function errorsOfStep(name, { way, atApp, peak, pace }, isTimed) {
  const where = `${name}, ${way}`;
  return [
    ...errorsOf(`${where}, at the app`, atApp, 1012),
    ...(atApp.open > 0 ? [`${where}: the app was signalled with ${atApp.open} WebSockets open`] : []),
    ...(isTimed && peak > NEAR * pace + WORKERS
      ? [`${where}: ${peak} reconnects in a second, at a pace of ${figure(pace)}`]
      : []),
  ];
}

/**
 * @param {"native" | "portable"} id
 * @param {import("../harness/options.js").Options} options
 */
function roll(id, { size, websockets, drain }) {
  const measure = async (testbed) => {
    const proxy = await testbed.startProxy(id, { workers: WORKERS, pinned: false });
    const old = await Promise.all(Object.keys(WAYS).map(() => startInstance(testbed, proxy, drain)));
    const address = addressOf(proxy.site);
    const clients = await startClients(testbed, { address, comeBackTo: address, websockets, everyMs: EVERY_MS[size] });
    await tell(clients, "startRequests");
    const [fresh, steps] = [[], []];
    for (const way of Object.keys(WAYS)) {
      fresh.push(await startInstance(testbed, proxy, drain));
      steps.push(await retire({ proxy, clients, instance: old.shift() }, way, drain));
    }
    await tell(clients, "stopRequests");
    const spread = await Promise.all(fresh.map(async ({ program }) => (await tell(program, "report")).open));
    await tell(clients, "finish");
    const atClient = await tell(clients, "report");
    const atFresh = await Promise.all(fresh.map(({ program }) => tell(program, "report")));
    // Or each register would wait for the router's idle connections to time out.
    await Promise.all(fresh.map(({ program }) => tell(program, "closeIdle")));

    const { failedReconnects, finished, visits } = atClient;
    const errors = [
      ...errorsOf(`${proxy.name}, at the client`, atClient, 1012),
      ...atFresh.flatMap((counters) => errorsOf(`${proxy.name}, at a new instance`, counters)),
      ...steps.flatMap((step) => errorsOfStep(proxy.name, step, size !== "tiny")),
      ...describeErrors(proxy.name, {
        ...visits.failures,
        ...(failedReconnects && { "a reconnect failed": failedReconnects }),
      }),
      ...(finished < websockets ? [`${proxy.name}: only ${finished} of ${websockets} clients lasted to the end`] : []),
    ];
    return { id, name: proxy.name, steps, spread, atClient, errors };
  };
  return Testbed.use(measure, { backends: 0, needsTraffic: false });
}

/**
 * @param {object[]} results
 * @param {import("../harness/options.js").Options} options
 */
function tabulate(results, { websockets, drain }) {
  const totals = results.map(({ name, atClient: { closes, visits }, spread }) => [
    ...[name, describeCloses(closes), whole(visits.served), whole(sum(visits.failures))],
    spread.map(whole).join(" and "),
  ]);
  const steps = results.flatMap(({ name, steps }) =>
    steps.map(({ way, closed, seconds, pace, peak }) => [
      ...[name, way, whole(closed), figure(seconds), figure(pace), whole(peak), times(peak / pace)],
    ]),
  );
  return [
    {
      title: `A rolling deploy of two instances that hold ${whole(websockets)} WebSockets, half of them over TLS.`,
      rows: [["Contender", "Closes", "Requests and new WebSockets", "Failed", "On the new instances"], ...totals],
    },
    {
      title: `Each old instance had ${drain} s, and under \`register\` at least ${LEAST_TIMEOUT}. The pace and the peak are in reconnects a second.`,
      rows: [["Contender", "Drained by", "Closed", "Seconds", "Even pace", "Peak", "Ratio"], ...steps],
    },
  ];
}

/** @type {import("./index.js").Scenario} */
export const rolling = {
  summary: "a rolling deploy of an app behind router2g: how its WebSockets are closed, and at what pace",

  run(options) {
    const needs = { scenario: "rolling", connections: options.websockets + SPARE };
    const measure = async (id) => [await roll(id, options)];
    return runOnTransports(needs, options, measure, (results) => tabulate(results, options));
  },
};

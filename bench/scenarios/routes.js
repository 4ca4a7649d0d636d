import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats";
import { installContenders } from "../contenders/index.js";
import { router2g, statusOf } from "../contenders/router2g.js";
import { natsServer, startBus } from "../contenders/router2g-bus.js";
import { Failure } from "../harness/failure.js";
import { compareCpu } from "../harness/measure.js";
import { progress } from "../harness/progress.js";
import { figure, withInterval, withSpread } from "../harness/report.js";
import { pairedRatio } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { run } from "../harness/tools.js";
import { memoryOf, microsecondsBetween, threadTimes } from "../harness/usage.js";
import { ROWS } from "../rows.js";
import { idleAddress, registration } from "./registrations.js";

const WORKERS = 2;
/** With the testbed's own route, a router starts with ten. Only these get traffic. */
const LIVE_HOSTS = Array.from({ length: 9 }, (_, index) => `live-${index}.bench.test`);
const FIRST_ROUTES = LIVE_HOSTS.length + 1;
const BATCH = 1000;
const ARRIVAL_TIMEOUT_MS = 60_000;
const POLL_MS = 100;
/** About a thousand requests a second: enough to notice a stall, and little of the machine. */
const WITNESS = { ...ROWS.http.plan, hosts: LIVE_HOSTS, connections: 18, pauseMs: 15 };

const backendPort = (testbed) => Number(testbed.backends[0].split(":")[1]);

/** @typedef {import("../harness/testbed.js").Proxy & {bus: import("nats").NatsConnection, cutOffs: string[]}} BusRouter */

/**
 * Starts a router on a bus of its own, and registers the live routes.
 * @param {Testbed} testbed
 * @param {"native" | "portable"} transport
 * @returns {Promise<BusRouter>}
 */
async function startRouter(testbed, transport) {
  const { url, flags, cutOffs } = await startBus(testbed);
  const proxy = await testbed.startProxy(router2g(transport, { flags }), { workers: WORKERS, pinned: false });
  const router = { ...proxy, cutOffs, bus: await connect({ servers: url, reconnect: false }) };
  const messages = LIVE_HOSTS.map((uri, index) => registration(uri, "127.0.0.1", backendPort(testbed), index));
  await publish(router, messages);
  await untilRouted(testbed, router, LIVE_HOSTS);
  return router;
}

/**
 * @param {BusRouter} router
 * @param {Buffer[]} messages
 */
async function publish({ bus }, messages) {
  for (let sent = 0; sent < messages.length; sent += BATCH) {
    for (const message of messages.slice(sent, sent + BATCH)) bus.publish("router.register", message);
    await bus.flush();
  }
}

/**
 * Waits until the hosts answer on so many connections that every worker has some.
 * @param {Testbed} testbed
 * @param {BusRouter} router
 * @param {string[]} hosts
 */
async function untilRouted(testbed, router, hosts) {
  const probe = testbed.startLoad(router, { ...ROWS.http.plan, hosts });
  const deadline = Date.now() + ARRIVAL_TIMEOUT_MS;
  while ((await probe.run("once")).operations < ROWS.http.plan.connections) {
    if (Date.now() > deadline) {
      const { routes, bus } = await statusOf(router);
      const state = `The router has ${routes} routes, and its bus is ${bus}.`;
      throw new Failure(
        [`${hosts[0]} was never routed. ${state}`, ...router.cutOffs.slice(0, 1)].join("\nnats-server: "),
      );
    }
    await sleep(POLL_MS);
  }
}

/**
 * @param {Testbed} testbed
 * @param {BusRouter} router
 * @param {number} count
 * @param {number} burstSeconds
 * @returns {Promise<object>} how the router fared while that many routes arrived
 */
async function flood(testbed, router, count, burstSeconds) {
  // Messages keep their order, so once the last is routed all are. That one alone leads to the backend.
  const lastHost = "last.bench.test";
  const messages = Array.from({ length: count - 1 }, (_, index) =>
    registration(`app-${index}.apps.bench.test`, idleAddress(index), 61_000 + (index % 1000), index),
  );
  messages.push(registration(lastHost, "127.0.0.1", backendPort(testbed), count));

  const witness = testbed.startLoad(router, WITNESS);
  await witness.run(burstSeconds);
  const quiet = await witness.run(burstSeconds);
  const before = memoryOf(router.pids());

  const timesBefore = threadTimes(router.pids());
  const began = performance.now();
  let seconds;
  const arrive = async () => {
    await publish(router, messages);
    await untilRouted(testbed, router, [lastHost]);
    seconds = (performance.now() - began) / 1000;
  };
  const watch = async () => {
    const bursts = [];
    while (seconds === undefined) bursts.push(await witness.run(burstSeconds));
    return bursts;
  };
  const [, bursts] = await Promise.all([arrive(), watch()]);

  const after = memoryOf(router.pids());
  const cpuSeconds = microsecondsBetween(timesBefore, threadTimes(router.pids())) / 1e6;
  const { routes, master, workers } = await statusOf(router);
  const pssByProcess = [master, ...workers].map(({ pid }) => memoryOf([pid]).pss);
  const errors = witness.describeErrors("while the routes arrived");
  errors.push(...router.cutOffs.map((line) => `nats-server: ${line}`));
  if (routes !== count + FIRST_ROUTES) {
    errors.push(`the router has ${routes} routes, not ${count + FIRST_ROUTES}`);
    seconds = undefined;
  }
  return {
    ...{ seconds, cpuSeconds, routes, before, after, pssByProcess, errors },
    failed: witness.failed,
    quietWorstMs: quiet.worstMs,
    messageBytes: Math.round(messages.reduce((sum, message) => sum + message.length, 0) / count),
    requests: bursts.reduce((sum, burst) => sum + burst.operations, 0),
    worstMs: Math.max(...bursts.map((burst) => burst.worstMs)),
  };
}

/**
 * @param {{arrival: object, few: import("../harness/measure.js").Measurement, many: object}} data
 * @param {number} count
 * @returns {string[][]}
 */
function tabulate({ arrival, few, many }, count) {
  const megabytes = (kind) => `${figure(arrival.after[kind] / 1024)} (${figure(arrival.before[kind] / 1024)})`;
  return [
    ["Measure", "Result"],
    ["Seconds until all are routable", figure(arrival.seconds)],
    ["CPU seconds that the router used meanwhile", figure(arrival.cpuSeconds)],
    ["PSS of all processes, MB (before)", megabytes("pss")],
    ["PSS of the master and each worker, MB", arrival.pssByProcess.map((pss) => figure(pss / 1024)).join(", ")],
    ["RSS of all processes, MB (before)", megabytes("rss")],
    ["Requests answered meanwhile", arrival.requests.toLocaleString("en-US")],
    ["Requests failed", String(arrival.failed)],
    ["Worst latency meanwhile, ms (before)", `${figure(arrival.worstMs)} (${figure(arrival.quietWorstMs)})`],
    [`CPU per request with ${FIRST_ROUTES} routes, µs`, withSpread(few.cost)],
    [`CPU per request with ${count.toLocaleString("en-US")} more, µs`, withSpread(many.cost)],
    ["Ratio of the two", withInterval(pairedRatio(many.rounds, few.rounds))],
  ];
}

/** @type {import("./index.js").Scenario} */
export const routes = {
  summary: "a flood of registrations from the bus, and the cost of a request with a large table",

  async run(options) {
    const transport = options.contenders.find((id) => id === "native" || id === "portable");
    if (!transport) throw new Failure("routes needs native or portable among --contenders.", 2);
    const versions = await installContenders([transport]);
    versions.push((await run(await natsServer(), ["--version"])).stdout.trim().replace(": v", " "));
    const count = options.routes.toLocaleString("en-US");

    const data = await Testbed.use(async (testbed) => {
      progress(`[1/2] ${count} routes arrive`);
      const large = await startRouter(testbed, transport);
      const arrival = await flood(testbed, large, options.routes, options.size === "tiny" ? 0.05 : 1);

      progress("[2/2] CPU per request");
      // Only now, since two routers share pages and would lower each other's PSS.
      const small = await startRouter(testbed, transport);
      for (const { pids, bus } of [small, large]) {
        await bus.close();
        for (const pid of pids()) await run("taskset", ["-apc", String(testbed.cores.proxy), String(pid)]);
      }
      const [few, many] = await compareCpu(testbed, [small, large], { ...ROWS.http.plan, hosts: LIVE_HOSTS }, options);
      return { transport, arrival, few, many };
    });

    const { arrival, few, many } = data;
    const title = `${count} registrations of ${arrival.messageBytes} bytes; ${WORKERS} workers, ${transport} transport.`;
    const errors = [arrival, few, many].flatMap((part) => part.errors);
    return { versions, errors, data, tables: [{ title, rows: tabulate(data, options.routes) }] };
  },
};

import { installContenders } from "../contenders/index.js";
import { statusOf } from "../contenders/router2g.js";
import { natsServer } from "../contenders/router2g-bus.js";
import { Failure } from "../harness/failure.js";
import { compareCpu } from "../harness/measure.js";
import { progress } from "../harness/progress.js";
import { figure, withInterval, withSpread } from "../harness/report.js";
import { pairedRatio } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { run } from "../harness/tools.js";
import { memoryOf, microsecondsBetween, threadTimes } from "../harness/usage.js";
import { ROWS } from "../rows.js";
import { fill, FIRST_ROUTES, LIVE_HOSTS, startRouter, tableErrors, tableMessages, WORKERS } from "./bus-router.js";
import { measureHeartbeats, measureShortTable, tableCostRows } from "./table-cost.js";

/** About a thousand requests a second: enough to notice a stall, and little of the machine. */
const WITNESS = { ...ROWS.http.plan, hosts: LIVE_HOSTS, connections: 18, pauseMs: 15 };

/**
 * @param {Testbed} testbed
 * @param {import("./bus-router.js").BusRouter} router
 * @param {number} count
 * @param {number} burstSeconds
 * @returns {Promise<object>} how the router fared while that many routes arrived
 */
async function flood(testbed, router, count, burstSeconds) {
  const messages = tableMessages(testbed, count);
  const witness = testbed.startLoad(router, WITNESS);
  await witness.run(burstSeconds);
  const quiet = await witness.run(burstSeconds);
  const before = memoryOf(router.pids());

  const timesBefore = threadTimes(router.pids());
  const began = performance.now();
  let seconds;
  const arrive = async () => {
    await fill(testbed, router, messages);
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
  errors.push(...(await tableErrors(router, count)));
  if (routes !== count + FIRST_ROUTES) seconds = undefined;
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
  summary: "a large table: its memory, its heartbeats, a flood of registrations, and the cost of a request",

  async run(options) {
    const transport = options.contenders.find((id) => id === "native" || id === "portable");
    if (!transport) throw new Failure("routes needs native or portable among --contenders.", 2);
    const versions = await installContenders([transport]);
    versions.push((await run(await natsServer(), ["--version"])).stdout.trim().replace(": v", " "));
    const count = options.routes.toLocaleString("en-US");

    const data = await Testbed.use(async (testbed) => {
      progress(`[1/4] ${count} short registrations`);
      const short = await measureShortTable(testbed, transport, options);
      progress("[2/4] heartbeats");
      const heartbeats = await measureHeartbeats(testbed, transport, options);

      progress(`[3/4] ${count} routes arrive`);
      const large = await startRouter(testbed, transport);
      const arrival = await flood(testbed, large, options.routes, options.size === "tiny" ? 0.05 : 1);

      progress("[4/4] CPU per request");
      // Only now, since two routers share pages and would lower each other's PSS.
      const small = await startRouter(testbed, transport);
      for (const { pids, bus } of [small, large]) {
        await bus.close();
        for (const pid of pids()) await run("taskset", ["-apc", String(testbed.cores.proxy), String(pid)]);
      }
      const [few, many] = await compareCpu(testbed, [small, large], { ...ROWS.http.plan, hosts: LIVE_HOSTS }, options);
      return { transport, short, heartbeats, arrival, few, many };
    });

    const { short, heartbeats, arrival, few, many } = data;
    const title = `${count} registrations of ${arrival.messageBytes} bytes; ${WORKERS} workers, ${transport} transport.`;
    const errors = [short, heartbeats, arrival, few, many].flatMap((part) => part.errors);
    const tables = [
      { title, rows: tabulate(data, options.routes) },
      { title: `What a table costs at rest, with ${WORKERS} workers.`, rows: tableCostRows(short, heartbeats) },
    ];
    return { versions, errors, data, tables };
  },
};

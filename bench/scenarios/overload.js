import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { CONTENDERS } from "../contenders/index.js";
import { command } from "../contenders/router2g.js";
import { tell } from "../harness/commands.js";
import { progress } from "../harness/progress.js";
import { figure, whole } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { BENCH } from "../harness/tools.js";
import { runOnTransports } from "./on-transports.js";

const SECONDS = { tiny: 0.2, quick: 3, full: 20 };
const CROWD = { tiny: 100, quick: 5000, full: 5000 };
const FEW_FILES = 4096;
const OTHER_HOST = "other.bench.test";
const PAUSE_MS = 10;

/** One of each goes on beside the burden, with a pause between operations. */
const BYSTANDERS = {
  "Open tunnel": { workload: "echo", path: "/bench", bytes: 64 },
  "Kept connection": { workload: "get", path: "/bench", bytes: 1024 },
  "New connection": { workload: "connect", path: "/bench", bytes: 64 },
};

async function startCrowd({ testbed, proxy }, order, details) {
  const program = testbed.launch("the crowd", [process.execPath, join(BENCH, "overload/crowd.js")], {
    core: testbed.cores.load,
  });
  await tell(program, order, { host: proxy.site.host, ...details });
  return program;
}

/** Returns what measures how fast the crowd's count of `what` rises. */
function rateOf(program, what, words) {
  return async (during) => {
    const [before, began] = [await tell(program, "report"), performance.now()];
    await during();
    const rise = (await tell(program, "report"))[what] - before[what];
    return `${whole((rise * 1000) / (performance.now() - began))} ${words} a second`;
  };
}

async function dribble(cast) {
  const crowd = await startCrowd(cast, "dribble", { port: cast.proxy.site.port, count: cast.crowd });
  return rateOf(crowd, "closed", "shed");
}

async function flood({ testbed, proxy, seconds }, plan) {
  await command(proxy, "route", "add", OTHER_HOST, await testbed.startBackend());
  const load = testbed.startLoad(proxy, { workload: "get", hosts: [OTHER_HOST], ...plan });
  await load.run("once");
  return async (during) => {
    const [burst] = await Promise.all([load.run(seconds), during()]);
    return `${whole(burst.operations / burst.seconds)} responses a second`;
  };
}

async function neverAnswer({ testbed, proxy, crowd }) {
  const sockets = [];
  const app = createServer((socket) => sockets.push(socket.on("error", () => {}).resume()));
  await once(app.listen({ host: "127.0.0.1", port: 0, backlog: crowd }).unref(), "listening");
  await command(proxy, "route", "add", OTHER_HOST, `127.0.0.1:${app.address().port}`);
  const plan = { workload: "stall", path: "/bench", bytes: 1, hosts: [OTHER_HOST], connections: crowd / 5 };
  await testbed.startLoad(proxy, plan).run("once");
  return async (during) => {
    await during();
    app.close();
    // `route add` has made a connection too, and sent nothing on it.
    return `${whole(sockets.filter(({ bytesRead }) => bytesRead > 0).length)} requests wait`;
  };
}

/** Each starts a burden, and returns what describes it over a measurement. */
const burdensOf = (crowd) => [
  { name: "None", start: () => (during) => during().then(() => "") },
  { name: `${whole(crowd)} clients dribble heads`, start: dribble },
  { name: `The same, with ${whole(FEW_FILES)} descriptors`, start: dribble, files: FEW_FILES },
  { name: "Another app never answers", start: neverAnswer },
  {
    name: "Another app floods with bytes",
    start: (cast) => flood(cast, { path: "/bench", bytes: 4e6, chunked: true, connections: Math.min(crowd / 50, 32) }),
  },
  {
    name: "Another app is flooded with requests",
    start: (cast) => flood(cast, { path: "/bench", bytes: 64, connections: crowd / 10 }),
  },
  {
    name: `Waves of ${whole(crowd / 5)} TLS handshakes`,
    async start(cast) {
      const program = await startCrowd(cast, "storm", { port: cast.proxy.site.tlsPort, count: crowd / 5 });
      return rateOf(program, "answered", "handshakes");
    },
  },
];

function withFileLimit(contender, files) {
  const wrap = (site) => (words, env) => site.launch(["prlimit", `--nofile=${files}`, ...words], env);
  return { ...contender, start: (site, testbed) => contender.start({ ...site, launch: wrap(site) }, testbed) };
}

function bear(id, { name, start, files }, size) {
  return Testbed.use(async (testbed) => {
    const seconds = SECONDS[size];
    const proxy = await testbed.startProxy(files ? withFileLimit(CONTENDERS[id], files) : id);
    const loads = Object.values(BYSTANDERS).map((plan) =>
      testbed.startLoad(proxy, { ...plan, connections: 1, pauseMs: PAUSE_MS }),
    );
    const describe = await start({ testbed, proxy, seconds, crowd: CROWD[size] });
    // The kept connection opens last, since it would rightly be shed if it stood idle.
    const [tunnel, kept, fresh] = loads;
    for (const load of [tunnel, fresh, kept]) await load.run("once");
    let bursts;
    const burden = await describe(async () => (bursts = await Promise.all(loads.map((load) => load.run(seconds)))));
    const errors = Object.keys(BYSTANDERS).flatMap((who, at) =>
      loads[at].describeErrors(`${proxy.name}, ${name}, ${who}`),
    );
    progress(`  ${proxy.name}: ${name}`);
    return { id, contender: proxy.name, name, burden, bursts, errors };
  });
}

function tabulate(results) {
  const pace = ({ operations, seconds, worstMs }) => `${whole(operations / seconds)}/s, ${figure(worstMs)} ms`;
  return [...new Set(results.map(({ contender }) => contender))].map((contender) => ({
    title: `${contender}: operations a second with ${PAUSE_MS} ms between them, and the slowest.`,
    rows: [
      ["Burden", "Its size", ...Object.keys(BYSTANDERS)],
      ...results
        .filter((result) => result.contender === contender)
        .map(({ name, burden, bursts }) => [name, burden, ...bursts.map(pace)]),
    ],
  }));
}

/** @type {import("./index.js").Scenario} */
export const overload = {
  summary: "ordinary traffic through router2g beside dribbling clients, a slow or flooding app, and a TLS storm",

  run(options) {
    const { size } = options;
    const measure = async (id) => {
      const results = [];
      for (const burden of burdensOf(CROWD[size])) results.push(await bear(id, burden, size));
      return results;
    };
    return runOnTransports({ scenario: "overload", connections: CROWD[size] + 500 }, options, measure, tabulate);
  },
};

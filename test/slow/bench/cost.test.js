import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import t from "tap";
import { freePorts } from "../../../bench/harness/program.js";
import { Testbed } from "../../../bench/harness/testbed.js";
import { BENCH } from "../../../bench/harness/tools.js";
import { cleanEnvironment } from "../../../testkit/processes.js";
import { survivorsOf } from "../../bench/tiny-run.js";

t.jobs = 3;

/** Whatever a run starts inherits its environment, by which it can be found afterwards. */
function startBench(t, folder, args) {
  const env = cleanEnvironment({ BENCH_TEST_RUN: folder });
  const child = spawn(process.execPath, [join(BENCH, "run.js"), ...args, "--tiny", "--out", folder], { env });
  t.teardown(() => child.kill());
  const said = [];
  const lines = createInterface({ input: child.stderr }).on("line", (line) => said.push(line));
  child.stdout.resume();
  const closed = once(child, "close").then(([status]) => status);
  const untilSaid = (text) =>
    Promise.race([
      new Promise((resolve) => lines.on("line", (line) => line.includes(text) && resolve())),
      closed.then(() => Promise.reject(new Error(said.join("\n")))),
    ]);
  return { child, said, closed, untilSaid };
}

async function runBench(t, folder, scenario, ...args) {
  const { closed, said } = startBench(t, folder, [scenario, ...args]);
  const status = await closed;
  t.strictSame(survivorsOf(folder), [], "nothing is left running");
  t.match(said.at(-1), "Its results are in");
  return { status, ...JSON.parse(readFileSync(join(folder, `${scenario}.json`), "utf8")) };
}

t.test("cost measures a log, a table of routes and tunnels, and draws them", async (t) => {
  const folder = t.testdir();
  const { status, errors, data } = await runBench(t, folder, "cost");
  t.strictSame({ status, errors }, { status: 0, errors: [] });
  const [logged, routed, idle] = data.rows.map(({ results }) => results.native);
  for (const { operations, cost } of [logged, routed]) t.ok(operations > 0 && cost.median > 0);
  t.type(idle.cost.median, "number");
  t.strictSame(readdirSync(folder).sort(), ["cost-memory.svg", "cost.json", "cost.md"]);
});

t.test("cost carries each kind of HTTP/2 traffic, and weighs SPDY against it", async (t) => {
  const rows = "spdy,h2-browser,grpc,h2-upload,h2-stalled";
  const { status, errors, data } = await runBench(t, t.testdir(), "cost", "--rows", rows);
  t.strictSame({ status, errors }, { status: 0, errors: [] });
  for (const { id, results } of data.rows) t.ok(results.native.cost.median > 0, id);
  t.ok(data.rows[0].otherRatios.http2.median > 0);
});

t.test("a target gets the load, and its wrong replies are errors", async (t) => {
  const folder = t.testdir();
  const [port] = await freePorts(1);
  await startBench(t, join(folder, "serve"), ["cost", "--serve", String(port)]).untilSaid(`127.0.0.1:${port}`);
  const measure = async (testbed) => {
    testbed.backends.push(`127.0.0.1:${port}`);
    const { site } = await testbed.startProxy("native", { pinned: false });
    const urls = ["--target", `http://${site.addresses[0]}`, "--target", `https://${site.tlsAddresses[0]}`];

    const routed = await runBench(t, folder, "cost", ...urls, "--host", site.host, "--rows", "http,ws-tls");
    t.strictSame([routed.status, routed.errors], [0, []]);
    t.strictSame(
      routed.data.rows.map(({ results }) => results.target.operations > 0),
      [true, true],
    );

    const unrouted = await runBench(t, folder, "cost", ...urls, "--host", "unknown.test", "--rows", "http");
    t.equal(unrouted.status, 1);
    t.match(unrouted.errors, [/404/]);
  };
  await Testbed.use(measure, { backends: 0 });
});

t.test("Ctrl-C leaves nothing running", async (t) => {
  const folder = t.testdir();
  const { child, closed, untilSaid } = startBench(t, folder, [
    "cost",
    "--rows",
    "ws",
    "--contenders",
    "native",
    "--profile",
    "60",
  ]);
  await untilSaid("Holding the load");
  t.ok(survivorsOf(folder).length > 3, "the router, the backend and the load are found while they run");
  child.kill("SIGINT");
  t.equal(await closed, 130);
  // They have been sent SIGKILL, and only the kernel's work is left.
  while (survivorsOf(folder).length > 0) await new Promise(setImmediate);
  t.pass("all have ended");
});

t.test("routes takes in a table from the bus", async (t) => {
  const { status, errors, data } = await runBench(t, t.testdir(), "routes");
  t.strictSame({ status, errors, routes: data.arrival.routes }, { status: 0, errors: [], routes: 110 });
  t.ok(data.short.pss > data.short.masterPss && data.heartbeats.coreShare > 0 && data.heartbeats.peakPss > 0);
});

t.test("streams carries each kind of body", async (t) => {
  const { status, errors, data } = await runBench(t, t.testdir(), "streams");
  t.strictSame({ status, errors }, { status: 0, errors: [] });
  t.strictSame(
    data.cases.map(({ bytesPerSecond }) => bytesPerSecond > 0),
    [true, true, true],
  );
});

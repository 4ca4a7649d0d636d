import { fileURLToPath } from "node:url";
import { connect } from "nats";
import { isAlive } from "../../testkit/processes.js";
import { eventually } from "../../testkit/waiting.js";
import { request } from "../../testkit/wire.js";
import { startBus } from "../contenders/router2g-bus.js";
import { ROUTER, router2g } from "../contenders/router2g.js";
import { Failure } from "../harness/failure.js";
import { freePorts } from "../harness/program.js";
import { figure } from "../harness/report.js";
import { summarise } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { idleAddress, registration } from "./registrations.js";

const APP = fileURLToPath(new URL("../apps/sleeper.js", import.meta.url));
const HOST = "sleeper.bench.test";
const WAKES = { tiny: 1, quick: 15, full: 50 };
const CASES = [
  { name: "Control socket", usesBus: false },
  { name: "Bus", usesBus: true },
  { name: "Bus, with a heartbeat each millisecond", usesBus: true, isBusy: true },
];

/** Heartbeats that close together are left to gather, which would delay the app's own message. */
async function startHeartbeats(url) {
  const bus = await connect({ servers: url, reconnect: false });
  const message = registration("other.bench.test", idleAddress(0), 61_000, 0);
  const timer = setInterval(() => bus.publish("router.register", message), 1);
  return () => (clearInterval(timer), bus.close());
}

/** @type {(port: number) => Promise<{pid: number, appMs: number, addedMs: number} | null>} null if it was not served */
async function timeRequest(port) {
  const began = performance.now();
  const { status, body } = await request(port, { host: HOST });
  const [pid, appMs] = String(body).split(" ").map(Number);
  return status === 200 ? { pid, appMs, addedMs: performance.now() - began - appMs } : null;
}

function measure({ name, usesBus, isBusy }, wakes) {
  const run = async (testbed) => {
    const bus = usesBus ? await startBus(testbed) : null;
    testbed.backends = ["127.0.0.1:9"];
    const { site } = await testbed.startProxy(router2g("native", { flags: bus?.flags ?? [] }), { pinned: false });
    const [port] = await freePorts(1);
    const where = bus ? ["--nats", bus.url] : ["--state-dir", site.folder];
    const flags = [...where, "--port", String(port), "--sleep-after", "50ms"];
    testbed.launch("register", [process.execPath, ROUTER, "register", HOST, ...flags, "--", process.execPath, APP]);
    let last = await eventually(() => timeRequest(site.port), "the app's first start");
    const stopHeartbeats = isBusy ? await startHeartbeats(bus.url) : null;
    const samples = [];
    try {
      while (samples.length < wakes) {
        await eventually(() => !isAlive(last.pid), "the app to be stopped");
        last = await timeRequest(site.port);
        if (!last) throw new Failure(`${name}: a request for the sleeping app failed`);
        samples.push(last);
      }
    } finally {
      await stopHeartbeats?.();
    }
    const [app, added] = ["appMs", "addedMs"].map((key) => summarise(samples.map((sample) => sample[key])));
    return { name, app, added };
  };
  return Testbed.use(run, { backends: 0, needsTraffic: false });
}

/** @type {import("./index.js").Scenario} */
export const wake = {
  summary: "what router2g adds to the start of an app that sleeps",

  async run(options) {
    const versions = [await router2g("native").install()];
    const results = [];
    for (const one of CASES) results.push(await measure(one, WAKES[options.size]));
    const head = ["Through", "The app's start, ms", "Added, median", "Added, worst"];
    const rows = results.map(({ name, app, added }) => [name, ...[app.median, added.median, added.max].map(figure)]);
    const title = "A request for a sleeping app, less that app's own start. The goal is 50 ms.";
    return { versions, errors: [], data: { results }, tables: [{ title, rows: [head, ...rows] }] };
  },
};

import { once } from "node:events";
import { createServer, get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats";
import { installContenders } from "../contenders/index.js";
import { router2g, statusOf } from "../contenders/router2g.js";
import { startBus } from "../contenders/router2g-bus.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { figure } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { memoryOf, threadTimes } from "../harness/usage.js";
import { idleAddress, registration } from "./registrations.js";

const WORKERS = 2;
const HEARTBEAT_MS = 20_000;
/** After a `router.start`, every app registers again within this time. */
const GREETED_MS = 4000;
const TICK_MS = 10;
const NEW_APP_EVERY_MS = 100;
const POLL_MS = 20;
const SAMPLE_MS = 200;
const GIVE_UP_MS = 120_000;
/** Before the steady size is read, and before the lingering processes are. */
const SETTLE_MS = { tiny: 50, other: 25_000 };

/**
 * Publishes each message once a heartbeat, evenly, and faster for one round at first and after each `router.start`.
 * @param {import("nats").NatsConnection} bus
 * @param {Buffer[]} messages
 * @param {number} roundMs of a fast round
 * @returns {() => void} stops it
 */
function keepRegistered(bus, messages, roundMs) {
  let [sent, due, fastUntil, last] = [0, 0, messages.length, performance.now()];
  bus.subscribe("router.start", { callback: () => (fastUntil = sent + messages.length) });
  const timer = setInterval(() => {
    const now = performance.now();
    due += (messages.length * (now - last)) / (sent < fastUntil ? roundMs : HEARTBEAT_MS);
    last = now;
    for (; sent < due; sent++) bus.publish("router.register", messages[sent % messages.length]);
  }, TICK_MS);
  return () => clearInterval(timer);
}

/** @returns {Promise<import("node:http").Server>} an app whose `/events` never ends */
async function startApp() {
  const app = createServer(({ url }, response) =>
    url === "/events"
      ? response.writeHead(200, { "content-type": "text/event-stream" }).write(":\n\n")
      : response.end(),
  );
  await once(app.listen(0, "127.0.0.1"), "listening");
  return app;
}

/** Loaded late, since the other scenarios can run without a build. */
async function controlOf(stateDir, onProgress) {
  const { ControlClient } = await import("../../dist/processes/ipc/control-client.js");
  return new ControlClient(stateDir, onProgress);
}

/** Apps that come and go, and how long the router takes to follow. Each request has a new connection. */
class NewApps {
  longest = { served: 0, dropped: 0, leased: 0 };
  /** Whether each host should be served now. */
  #wanted = new Map();

  constructor(router, bus, appPort) {
    Object.assign(this, { port: router.site.port, bus, appPort, folder: router.site.folder });
  }

  /** @returns {Promise<import("node:http").IncomingMessage>} */
  async request(host, path = "/") {
    const [response] = await once(
      get({ host: "127.0.0.1", port: this.port, path, headers: { host }, agent: false }),
      "response",
    );
    return response.on("error", () => {}).resume();
  }

  /** @returns {Promise<number>} the milliseconds until the router had followed */
  async change(host, isServed) {
    const began = performance.now();
    this.bus.publish(
      isServed ? "router.register" : "router.unregister",
      registration(host, "127.0.0.1", this.appPort, 0),
    );
    this.#wanted.set(host, isServed);
    while (((await this.request(host)).statusCode === 200) !== isServed) {
      if (performance.now() - began > GIVE_UP_MS)
        throw new Failure(`${host} was never ${isServed ? "served" : "dropped"}.`);
      await sleep(POLL_MS);
    }
    return performance.now() - began;
  }

  /** As `router2g register` does without a bus. The router answers once its workers have the route. */
  async lease(host) {
    const began = performance.now();
    const control = await controlOf(this.folder);
    await control.call("register", { announcement: { uris: [host], host: "127.0.0.1", port: this.appPort } });
    this.#wanted.set(host, true);
    return performance.now() - began;
  }

  /** Until `work` settles, registers one app after another. Every second one unregisters once it is served. */
  async during(work) {
    const note = (what, ms) => (this.longest[what] = Math.max(this.longest[what], ms));
    const live = async (index) => {
      if (index % 4 === 1) return note("leased", await this.lease(`new-${index}.bench.test`));
      note("served", await this.change(`new-${index}.bench.test`, true));
      if (index % 2 === 0) note("dropped", await this.change(`new-${index}.bench.test`, false));
    };
    const lives = [live(0)];
    const timer = setInterval(() => lives.push(live(lives.length)), NEW_APP_EVERY_MS);
    await work.finally(() => clearInterval(timer));
    await Promise.all(lives);
    return lives.length;
  }

  /** @returns {Promise<string[]>} the hosts whose last change is not in effect */
  async wrong() {
    const hosts = [];
    for (const [host, isServed] of this.#wanted) {
      if (((await this.request(host)).statusCode === 200) !== isServed) hosts.push(host);
    }
    return hosts;
  }
}

/**
 * @param {import("../harness/testbed.js").Proxy} router
 * @param {NewApps} apps
 * @param {number} settleMs
 * @returns {Promise<object>} sizes are in KB
 */
async function measureUpgrade(router, apps, settleMs) {
  const stream = await apps.request("events.bench.test", "/events");
  await sleep(settleMs);
  const before = await statusOf(router);
  // A process that has just exited has no size.
  const pssOf = (pids) => pids.reduce((sum, pid) => sum + (memoryOf([pid]).pss || 0), 0);
  const steady = {
    all: pssOf(router.pids()),
    master: pssOf([before.master.pid]),
    worker: pssOf([before.workers[0].pid]),
  };

  let [peak, seconds, masterCpuSeconds] = [0, 0, 0];
  const steps = {};
  const sampler = setInterval(() => (peak = Math.max(peak, pssOf(router.pids()))), SAMPLE_MS);
  const upgrade = async () => {
    const began = performance.now();
    const elapsed = () => (performance.now() - began) / 1000;
    const control = await controlOf(router.site.folder, ({ step }) => {
      (steps[step] ??= { from: elapsed() }).to = elapsed();
    });
    const { master } = await control.call("upgrade", {});
    seconds = elapsed();
    masterCpuSeconds = [...threadTimes([master.pid]).values()].reduce((sum, ns) => sum + ns / 1e9, 0);
    peak = Math.max(peak, pssOf(router.pids()));
    await sleep(settleMs);
  };
  const newApps = await apps.during(upgrade()).finally(() => clearInterval(sampler));

  const after = await statusOf(router);
  const lingering = { master: pssOf([before.master.pid]), worker: pssOf(after.old_workers.map(({ pid }) => pid)) };
  const errors = (await apps.wrong()).map((host) => `the last change of ${host} was lost`);
  if (stream.destroyed) errors.push("the event stream was cut");
  const routes = before.routes + Math.floor(newApps / 2);
  if (after.routes !== routes) errors.push(`the router has ${after.routes} routes, not ${routes}`);
  stream.destroy();
  return { seconds, steps, masterCpuSeconds, newApps, longestMs: apps.longest, steady, peak, lingering, errors };
}

function tabulate({ seconds, steps, masterCpuSeconds, newApps, longestMs, steady, peak, lingering }) {
  const megabytes = (now, before) => `${figure(now / 1024)} (${figure(before / 1024)})`;
  return [
    ["Measure", "Result"],
    ["Seconds that `upgrade` took", figure(seconds)],
    ...Object.entries(steps).map(([step, { from, to }]) => [`- ${step}`, `${from.toFixed(1)} to ${to.toFixed(1)}`]),
    ["CPU seconds that the new master had used by then", figure(masterCpuSeconds)],
    [`Longest until a new app was served, ms (of ${newApps})`, figure(longestMs.served)],
    ["The same through the control socket, ms", figure(longestMs.leased)],
    ["Longest until one that unregistered was dropped, ms", figure(longestMs.dropped)],
    ["Peak PSS of all processes, MB (steady)", megabytes(peak, steady.all)],
    ["Peak over steady", figure(peak / steady.all)],
    ["PSS of the master that lingers, MB (before)", megabytes(lingering.master, steady.master)],
    ["PSS of the worker that lingers, MB (before)", megabytes(lingering.worker, steady.worker)],
  ];
}

/** @type {import("./index.js").Scenario} */
export const largeUpgrade = {
  summary: "an upgrade with a large table, heartbeats and apps that come and go, and what lingers after it",

  async run(options) {
    const transport = options.contenders.find((id) => id === "native" || id === "portable");
    if (!transport) throw new Failure("large-upgrade needs native or portable among --contenders.", 2);
    const versions = await installContenders([transport]);
    const isTiny = options.size === "tiny";
    const count = options.routes.toLocaleString("en-US");
    const messages = Array.from({ length: options.routes }, (_, index) =>
      registration(`app-${index}.apps.bench.test`, idleAddress(index), 61_000 + (index % 1000), index),
    );

    const data = await Testbed.use(async (testbed) => {
      const { url, flags, cutOffs } = await startBus(testbed);
      const router = await testbed.startProxy(router2g(transport, { flags }), { workers: WORKERS, pinned: false });
      const [bus, app] = await Promise.all([connect({ servers: url, reconnect: false }), startApp()]);
      const stopHeartbeats = keepRegistered(bus, messages, isTiny ? TICK_MS : GREETED_MS);
      try {
        progress(`[1/2] ${count} routes arrive`);
        const apps = new NewApps(router, bus, app.address().port);
        for (const deadline = Date.now() + GIVE_UP_MS; (await statusOf(router)).routes <= options.routes;) {
          if (Date.now() > deadline) throw new Failure(`router2g did not take in ${count} routes. Lower --routes.`);
          await sleep(1000);
        }
        await apps.change("events.bench.test", true);
        progress("[2/2] the upgrade");
        cutOffs.length = 0;
        const result = await measureUpgrade(router, apps, SETTLE_MS[isTiny ? "tiny" : "other"]);
        result.errors.push(...cutOffs.map((line) => `nats-server: ${line}`));
        return { transport, ...result };
      } finally {
        stopHeartbeats();
        app.close().closeAllConnections();
        await bus.close();
      }
    });

    const title = `${count} registrations of ${messages.at(-1).length} bytes, each repeated every ${HEARTBEAT_MS / 1000} s; ${WORKERS} workers, ${transport} transport.`;
    return { versions, errors: data.errors, data, tables: [{ title, rows: tabulate(data) }] };
  },
};

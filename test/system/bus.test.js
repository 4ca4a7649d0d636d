import t from "tap";
import {
  eventually,
  freeze,
  request,
  startApp,
  startBus,
  startConfiguredBus,
  startDaemon,
  within,
} from "../../testkit/index.js";
import { health, routesOf, untilAnswers } from "../../testkit/operator.js";

const EXPIRED = "endpoints expired without a heartbeat";
const BURST = 10_000;
const app = await startApp(t);
const announcement = (uri, fields) => ({ host: app.host, port: app.port, uris: [uri], ...fields });

/** Returns the list that fills with the bodies of `router.start`. */
async function watchStarts(bus) {
  const starts = [];
  const client = await bus.connect();
  client.subscribe("router.start", { callback: (_error, message) => starts.push(message.json()) });
  await client.flush();
  return starts;
}

t.test("on a working bus", async (t) => {
  const bus = await startBus(t);
  const starts = await watchStarts(bus);
  const daemon = await startDaemon(t, {
    settings: { workers: 2, bus: { max_message: "4KiB", max_names: 5 } },
    args: ["--nats", bus.url, "--route-ttl", "30s"],
  });

  await t.test("the router says once that it has started, and the same when greeted", async (t) => {
    const greeting = (await (await bus.connect()).request("router.greet", "", { timeout: 20_000 })).json();
    t.match(greeting, { id: /^0-[\da-f-]{36}$/, version: 0.98, hosts: ["127.0.0.1"] });
    t.match(greeting, { minimumRegisterIntervalInSeconds: 10, pruneThresholdInSeconds: 30 });
    await eventually(() => starts.length > 0, "router.start");
    t.strictSame(starts, [greeting]);
    t.equal((await daemon.status()).bus, "connected");
  });

  await t.test("an app comes, changes and goes", async (t) => {
    await bus.publish("router.register", announcement("a.test", { app: 42, private_instance_id: "one" }));
    await untilAnswers(daemon, "a.test", 200);
    await bus.publish("router.register", announcement("a.test", { port: `${app.port}`, private_instance_id: "two" }));
    const listed = async () => (await routesOf(daemon))["a.test"];
    await eventually(async () => (await listed())[0].private_instance_id === "two", "the new fields");
    const endpoints = (await listed()).map(({ address, ttl }) => [address, ttl]);
    t.strictSame(endpoints, [[app.address, 30]]);
    await bus.publish("router.unregister", announcement("a.test"));
    await untilAnswers(daemon, "a.test", 404);
  });

  await t.test("a backend may be a name", async (t) => {
    await bus.publish("router.register", announcement("named.test", { host: "localhost" }));
    t.equal((await untilAnswers(daemon, "named.test", 200)).body, app.name);
  });

  await t.test("an endpoint expires by its own TTL", async (t) => {
    const before = performance.now();
    await bus.publish("router.register", announcement("brief.test", { stale_threshold_in_seconds: 1 }));
    await daemon.waitForLog({ msg: EXPIRED, endpoints: 1 });
    t.ok(performance.now() - before >= 1000);
    await untilAnswers(daemon, "brief.test", 503);
  });

  await t.test("a bad message is dropped whole, counted, and logged", async (t) => {
    const routes = await routesOf(daemon);
    const bad = [
      ["{", /not JSON/],
      [Buffer.from([0xff, 0xfe]), /not JSON/],
      ["null", /not a JSON object/],
      [announcement("x", { uris: ["\x1b[2J"] }), /host\[\/path\]/],
      [announcement("x", { uris: [..."abcdef"] }), /bus.max_names, 5 names/],
      [announcement("x", { padding: "x".repeat(5000) }), /bus.max_message, 4096 bytes/],
      [announcement("x", { app: "a\r\nX-Admin: 1" }), /app holds/],
    ];
    const badPort = announcement("x", { host: "localhost", uris: ["named.test"], tls_port: "x" });
    for (const [message] of bad) await bus.publish("router.register", message);
    for (let i = 0; i < 100; i++) await bus.publish("router.unregister", badPort);
    await eventually(async () => (await daemon.status()).bad_bus_messages === 107, "the count");
    t.strictSame(await routesOf(daemon), routes);
    await daemon.waitForLog(({ cause }) => /app holds/.test(cause));
    const lines = daemon.logs.filter(({ msg }) => msg === "dropped a bad bus message");
    bad.forEach(([, cause], index) => t.match(lines[index], { subject: "router.register", cause }));
  });

  await t.test("a burst of routes arrives whole, and is listed whole", async (t) => {
    const total = Object.keys(await routesOf(daemon)).length + BURST;
    const client = await bus.connect();
    for (let i = 1; i <= BURST; i++) client.publish("router.register", JSON.stringify(announcement(`app-${i}.test`)));
    await within(client.flush(), "the bus");
    await untilAnswers(daemon, `app-${BURST}.test`, 200);
    const { body } = await request(daemon.statusPort, { target: "/routes" });
    t.equal(Object.keys(JSON.parse(body)).length, total);
    t.equal(Object.keys(await routesOf(daemon)).length, total);
  });

  await daemon.stop();
  t.ok(daemon.logs.filter(({ msg }) => msg === "dropped a bad bus message").length < 30, "few of the 107 were logged");
});

t.test("the bus may be down at start, and go down later; nothing expires meanwhile", async (t) => {
  const bus = await startBus(t);
  await bus.stop();
  const daemon = await startDaemon(t, {
    settings: { bus: { announce_interval: "200ms" } },
    args: ["--nats", bus.url, "--route-ttl", "2s", "--warmup", "0s"],
  });
  t.equal((await daemon.status()).bus, "disconnected");
  t.equal((await health(daemon)).status, 200);
  const readiness = async () => (await request(daemon.statusPort, { host: "pod.test", target: "/ready" })).status;
  t.equal(await readiness(), 503, "it is not ready until it has heard the bus");

  await bus.start();
  const starts = await watchStarts(bus);
  await eventually(() => starts.length >= 2, "router.start to be repeated");
  t.equal(starts[0].minimumRegisterIntervalInSeconds, 1, "never zero");
  await bus.publish("router.register", announcement("a.test"));
  await untilAnswers(daemon, "a.test", 200);

  await bus.stop();
  await daemon.waitForLog("lost the bus");
  t.equal(await readiness(), 200, "and stays so without it");
  // A lease taken later, with the same TTL, shows when that much time has passed.
  await daemon.control.call("register", { announcement: announcement("clock.test") });
  await daemon.waitForLog({ msg: EXPIRED, source: "lease" });
  t.equal((await request(daemon.port, { host: "a.test" })).status, 200);

  const from = daemon.logs.length;
  await bus.start();
  const back = await daemon.waitForLog("connected to the bus", { from });
  const expiry = await daemon.waitForLog({ msg: EXPIRED, source: "bus" });
  t.ok(expiry.time - back.time >= 1500, "the clock began again");
  await bus.publish("router.register", announcement("b.test"));
  await untilAnswers(daemon, "b.test", 200);

  await t.test("nor does a master that was paused expire those whose heartbeats were waiting", async (t) => {
    await bus.publish("router.unregister", announcement("b.test"));
    const { master } = await daemon.status();
    await bus.publish("router.register", { ...announcement(), uris: ["alive.test", "silent.test"] });
    await untilAnswers(daemon, "alive.test", 200);
    const from = daemon.logs.length;
    await freeze(master.pid);
    const pausedAt = performance.now();
    await eventually(async () => {
      await bus.publish("router.register", announcement("alive.test"));
      return performance.now() - pausedAt > 2000;
    }, "the TTL to pass");
    process.kill(master.pid, "SIGCONT");
    t.match(await daemon.waitForLog(EXPIRED, { from }), { endpoints: 1 });
  });
});

t.test("credentials in the URL are used, and never shown", async (t) => {
  const demanding = (password) => `authorization { user: ops, password: "${password}" }`;
  const { bus, reconfigure } = await startConfiguredBus(t, demanding("other"));
  const urls = ["s3cr-token", "ops:s3cr%40t"].map((credentials) => bus.url.replace("//", `//${credentials}@`));
  const daemon = await startDaemon(t, { settings: { nats: urls } });
  t.equal((await daemon.status()).bus, "disconnected");
  await daemon.waitForLog({ cause: "AUTHORIZATION_VIOLATION" });
  reconfigure(demanding("s3cr@t"));
  await daemon.waitForLog("connected to the bus");
  const { stdout, stderr, code } = await daemon.stop();
  t.equal(code, 0);
  t.notMatch(stdout + stderr, /s3cr/);
});

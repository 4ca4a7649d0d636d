import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { eventually, request, startApp, startBus, startDaemon } from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { health, routesOf, untilAnswers } from "../../testkit/operator.js";

t.jobs = 2;

const statusOf = async (daemon, host) => (await request(daemon.port, { host })).status;
const announce = (bus, { host, port }, ...uris) => bus.publish("router.register", { host, port, uris });
const STATUS = { user: "u", password: "p" };

async function counted(daemon, event) {
  const url = `http://127.0.0.1:${daemon.statusPort}/metrics`;
  const response = await fetch(url, { headers: { authorization: `Basic ${btoa("u:p")}` } });
  const samples = Object.entries(parseMetrics(await response.text()));
  return samples.find(([name]) => name.startsWith("events_total") && name.includes(`"${event}"`))?.[1];
}

t.test("a router killed in an outage serves at once, for as long as its routes are trusted", async (t) => {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const settings = { nats: [bus.url], route_ttl: "1s", warmup: "1h", status: STATUS };
  const first = await startDaemon(t, { settings: { ...settings, route_ttl: "1m" } });
  const { stateDir } = first;
  await announce(bus, app, "alive.test", "dead.test");
  await untilAnswers(first, "dead.test", 200);
  await bus.stop();
  await first.addRoute("added.test", app);
  await first.close();

  const second = await startDaemon(t, { settings, stateDir });
  for (const host of ["alive.test", "dead.test", "added.test"]) t.equal(await statusOf(second, host), 200, host);
  t.equal((await health(second)).status, 200, "there is nothing to warm up for");
  t.equal(await counted(second, "saved_endpoint_restored"), 2);

  await bus.start();
  await eventually(async () => {
    await announce(bus, app, "alive.test");
    return !("dead.test" in (await routesOf(second)));
  }, "the route with no heartbeat to expire");
  await announce(bus, app, "alive.test");
  await bus.stop();
  await second.waitForLog("lost the bus");
  t.equal(await statusOf(second, "alive.test"), 200);
  await second.stop();

  const third = await startDaemon(t, { settings, stateDir });
  t.strictSame(Object.keys(await routesOf(third)).sort(), ["added.test", "alive.test"]);
  const configuration = JSON.parse(readFileSync(third.configFile, "utf8"));
  writeFileSync(third.configFile, JSON.stringify({ ...configuration, saved_routes_ttl: "100ms" }));
  await third.control.call("reload", {});
  t.match(await third.waitForLog("dropped saved routes"), { endpoints: 1 });
  await untilAnswers(third, "alive.test", 503);
  t.equal(await counted(third, "saved_endpoint_expired"), 1);
});

t.test("an endpoint that unregisters while the disk takes nothing never returns", async (t) => {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const settings = { nats: [bus.url], warmup: "0s" };
  const daemon = await startDaemon(t, { settings });
  await announce(bus, app, "gone.test", "later.test", "kept.test");
  await untilAnswers(daemon, "kept.test", 200);
  async function unregisterUnsaved(uri) {
    const { master } = await daemon.status();
    execFileSync("prlimit", ["--pid", String(master.pid), "--fsize=20:"]);
    await bus.publish("router.unregister", { host: app.host, port: app.port, uris: [uri] });
    await untilAnswers(daemon, uri, 404);
    return master.pid;
  }

  process.kill(await unregisterUnsaved("gone.test"), "SIGKILL");
  await daemon.waitForLog("the master died");
  t.strictSame(Object.keys(await eventually(() => routesOf(daemon).catch(() => null), "a new master")), [
    "later.test",
    "kept.test",
  ]);

  await unregisterUnsaved("later.test");
  await daemon.close();
  t.equal(await statusOf(await startDaemon(t, { settings, stateDir: daemon.stateDir }), "later.test"), 404);
});

t.test("the time on the disk stays fresh, and a disk that takes no more stops no traffic", async (t) => {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const settings = { nats: [bus.url], saved_routes_ttl: "100ms", status: STATUS };
  const daemon = await startDaemon(t, { settings });
  const journal = join(daemon.stateDir, "table.jsonl");
  await eventually(() => readFileSync(journal, "utf8").split('"confirmed"').length > 3, "confirmations");

  const { master } = await daemon.status();
  const limitFiles = (bytes) => execFileSync("prlimit", ["--pid", String(master.pid), `--fsize=${bytes}:`]);
  limitFiles(20);
  await announce(bus, app, "new.test");
  await untilAnswers(daemon, "new.test", 200);
  t.match(await daemon.waitForLog("cannot save the table; traffic is not affected"), { cause: "EFBIG" });
  await t.rejects(daemon.addRoute("added.test", app), /EFBIG\nNothing was changed/);
  t.ok(await counted(daemon, "save_failed"));

  limitFiles("unlimited");
  await daemon.waitForLog("the table is being saved again");
  t.match(readFileSync(journal, "utf8"), "new.test");
  await bus.stop();
  await daemon.addRoute("added.test", app);
  t.equal(await statusOf(daemon, "new.test"), 200);
  t.equal((await daemon.status()).master.pid, master.pid);
});

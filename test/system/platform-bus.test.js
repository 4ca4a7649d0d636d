import t from "tap";
import { freeze, spawnCommand, startApp, startBus, startBusCluster, startDaemon } from "../../testkit/index.js";
import { routesOf, startTraffic, untilAnswers } from "../../testkit/operator.js";
import { runDea, runEmitter, runRegistrar } from "../../testkit/publishers.js";

const EXPIRED = "endpoints expired without a heartbeat";
const app = await startApp(t);
const settingsFor = (bus) => ({ nats: bus.url, route_ttl: "3s", access_log: "off" });
const allServe = (daemon, uris) => Promise.all(uris.map((uri) => untilAnswers(daemon, uri, 200)));
const expiries = (daemon) => daemon.logs.filter(({ msg }) => msg === EXPIRED).map(({ endpoints }) => endpoints);

/** A route that is registered once shows, by expiring, that the TTL has passed. */
function registerOnce(bus, uri) {
  return bus.publish("router.register", { host: app.host, port: app.port, uris: [uri] });
}

t.jobs = 2;
// A client of `nats` that is closed while it reconnects can leave a timer running.
t.teardown(() => void setTimeout(() => process.exit(), 5000).unref());

t.test("each kind of publisher keeps its route past the TTL, and through a restart", async (t) => {
  const bus = await startBus(t);
  const uris = ["dea.test", "emitter.test", "registrar.test"];
  const client = await bus.connect();
  const dea = runDea(client, app, uris[0]);
  const emitter = runEmitter(t, client, app, uris[1]);
  runRegistrar(t, client, app, uris[2], 500);

  const first = await startDaemon(t, { settings: settingsFor(bus) });
  await allServe(first, uris);
  await registerOnce(bus, "clock.test");
  await first.waitForLog(EXPIRED);
  t.strictSame([Object.keys(await routesOf(first)).sort(), expiries(first)], [uris, [1]]);
  await first.stop();

  // With the default TTL, only the start's own `router.start` can bring the DEA's route back in time.
  const second = await startDaemon(t, { settings: { nats: bus.url }, stateDir: first.stateDir });
  await allServe(second, uris);
  t.strictSame(new Set(emitter.intervals), new Set([1, 20]));
  dea.unregister();
  await untilAnswers(second, uris[0], 404);
  t.equal((await second.status()).bad_bus_messages, 0);
});

t.test("two routers lose no route and no request when their server of three is killed", async (t) => {
  const [doomed, ...survivors] = await startBusCluster(t, 3);
  // They are told of one server, and must learn of the others from it.
  const routers = await Promise.all([0, 1].map(() => startDaemon(t, { settings: settingsFor(doomed) })));
  const uris = ["command.test", "dea.test", "emitter.test", "registrar.test"];
  const command = spawnCommand(["register", uris[0], "--port", app.port, "--nats", doomed.url]);
  t.teardown(() => command.close());
  const patient = { reconnect: true, reconnectTimeWait: 100 };
  runDea(await doomed.connect(patient), app, uris[1]);
  runEmitter(t, await survivors[0].connect(), app, uris[2]);
  runRegistrar(t, await doomed.connect(patient), app, uris[3], 500);
  await Promise.all(routers.map((router) => allServe(router, uris)));
  const traffic = routers.map((router, index) => startTraffic(t, router, uris[index], 1));
  await Promise.all(traffic.map(({ flowing }) => flowing()));

  // Paused masters hold the gap open, so that these two messages are sure to fall into it.
  const masters = await Promise.all(routers.map(async (router) => (await router.status()).master.pid));
  await registerOnce(doomed, "leaving.test");
  await Promise.all(routers.map((router) => allServe(router, ["leaving.test"])));
  for (const pid of masters) await freeze(pid);
  await doomed.kill();
  const client = await survivors[1].connect();
  runDea(client, app, "new.test");
  client.publish("router.unregister", JSON.stringify({ host: app.host, port: app.port, uris: ["leaving.test"] }));
  await client.flush();
  for (const pid of masters) process.kill(pid, "SIGCONT");

  for (const router of routers) {
    await router.waitForLog(EXPIRED);
    t.strictSame(Object.keys(await routesOf(router)).sort(), [...uris, "new.test"].sort());
    t.strictSame(expiries(router), [1], "only what was unregistered in the gap has gone");
    const used = router.logs
      .filter(({ msg }) => msg === "connected to the bus")
      .map(({ server }) => `nats://${server}`);
    t.ok(used.length === 2 && survivors.some(({ url }) => url === used[1]), "it moved once, to a survivor");
  }
  for (const { stop } of traffic) t.strictSame(Object.keys(await stop()), ["200"]);
});

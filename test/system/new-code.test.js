import t from "tap";
import { allTalk, openChatter } from "../../testkit/load/chatter.js";
import { DOWNSTREAMS } from "../../testkit/downstreams.js";
import { eachTransport, eventually, isAlive, makeCertificate, request, startApp } from "../../testkit/index.js";
import { connect, startBus, startDaemon, startRawBackend } from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { health, pidsOf, routesOf, startTraffic } from "../../testkit/operator.js";
import { rewrite } from "../../testkit/reloading.js";

const certificate = makeCertificate();
const metricsOf = async (daemon) =>
  parseMetrics(String((await request(daemon.statusPort, { target: "/metrics" })).body));
const allGone = (pids) => eventually(() => !pids.some(isAlive), "the old processes to exit");
const times = (count, make) => Promise.all(Array.from({ length: count }, make));
t.jobs = 2;

/** Probes on one connection, which always has a head under way, until the master that has left its ports ends it. */
async function lastProbe(daemon) {
  const head = "GET /health HTTP/1.1\r\nHost: localhost\r\n";
  const wire = await connect({ port: daemon.statusPort });
  await wire.write(head);
  const probe = async () => {
    await wire.write("\r\n", head);
    const response = await wire.readMessage();
    return response.fields.get("connection") === "close" && response;
  };
  return eventually(probe, "the old master's last answer", 60_000).finally(() => wire.close());
}

eachTransport(t, async (t, transport) => {
  const isNative = transport === "native";
  const [app, slow, bus] = await Promise.all([startApp(t), startRawBackend(t), startBus(t)]);
  const settings = { workers: 2, transport, access_log: "off", warmup: 0, http2_websockets: true };
  const daemon = await startDaemon(t, { certificate, settings, args: ["--nats", bus.url] });
  const tls = { port: 0, cert: certificate.certFile, key: certificate.keyFile };
  const upgrade = () => daemon.control.call("upgrade", {});
  const { host, port } = app;
  // This publisher never sends again, so only the router's own memory keeps the route.
  await bus.publish("router.register", { host, port, uris: ["a.test"] });
  await daemon.control.call("register", { announcement: { host, port, uris: ["leased.test"] } });
  await daemon.addRoute("slow.test", slow);
  await eventually(async () => (await daemon.status()).routes === 3, "every route");

  await t.test(
    "every process but the keeper is replaced, and no request, route, command or count is lost",
    async (t) => {
      const before = await daemon.status();
      const routes = await routesOf(daemon);
      const held = await daemon.connect();
      held.write("GET / HTTP/1.1\r\nHost: slow.test\r\n\r\n");
      const upstream = await slow.accept();
      await upstream.readMessage();
      const traffic = startTraffic(t, daemon, "a.test", 2);
      await traffic.flowing();
      const lateProbe = lastProbe(daemon);

      let report;
      const upgraded = upgrade().then((result) => (report = result));
      const added = [];
      const answers = new Set();
      while (!report) {
        const uri = `added-${added.length}.test`;
        await daemon.addRoute(uri, app);
        added.push(uri);
        answers.add((await request(daemon.port, { host: uri })).status).add((await health(daemon)).status);
      }
      await upgraded;
      t.strictSame([...answers], [200], "each route served once it was added, and /health never failed");
      t.equal((await lateProbe).status, 200, "nor did a probe that the old master had accepted");
      const after = await daemon.status();
      t.has(report, { version: before.version, previous_version: before.version, master: after.master, moved: 0 });
      t.strictSame(
        pidsOf(after).filter((pid) => pidsOf(before).includes(pid)),
        [before.keeper.pid],
      );
      t.strictSame(after.listeners, before.listeners);
      t.has(await routesOf(daemon), routes);
      t.equal(after.routes, 3 + added.length);

      upstream.respond(200, {}, "late");
      t.match(await held.readMessage(), { status: 200, body: "late" }, "an old worker finishes its request");
      held.close();
      await allGone(pidsOf(before).slice(1));
      await traffic.flowing();
      const { 200: served, ...others } = await traffic.stop();
      t.strictSame(others, {});
      t.has(await metricsOf(daemon), {
        'requests_total{route="a.test",status="200"}': served,
        'requests_total{route="slow.test",status="200"}': 1,
        'events_total{event="upgrade"}': 1,
        old_workers: 0,
      });
    },
  );

  const movable = [
    ...(await times(6, () => openChatter(t, daemon, "a.test"))),
    ...(await times(6, () => openChatter(t, daemon, "a.test", {}))),
  ];
  const older = await times(2, () => openChatter(t, daemon, "a.test", { maxVersion: "TLSv1.2" }));
  const session = await DOWNSTREAMS.findLast(({ name }) => /2/.test(name)).connect(daemon);
  t.teardown(() => session.close());
  await session.openWebSocket({ host: "a.test" }).tunnel();
  const openWebSockets = async () => (await metricsOf(daemon))['websockets_open{route="a.test"}'];

  await t.test("tunnels move if they can, and the command says how many stayed", async (t) => {
    rewrite(daemon, { ...settings, tls, workers: 1, drain_timeout: "1s", upgrade: { deadline: "0s" } });
    const { stdout, code } = await daemon.run("upgrade");
    t.equal(code, 0);
    t.match(stdout, /Changed: .*workers/);
    t.match(stdout, `${isNative ? "12 moved, 3" : "0 moved, 15"} stay in the old workers for up to 1h`);
    t.match(stdout, isNative ? "2 over TLS 1.2" : "14 on the portable transport");
    t.match(stdout, "1 inside HTTP/2");
    const { workers, old_workers: old } = await daemon.status();
    t.match(workers, [{ tunnels: isNative ? 12 : 0 }]);
    t.equal(workers.length, 1);
    t.equal(
      old.reduce((sum, { tunnels }) => sum + tunnels, 0),
      isNative ? 3 : 15,
    );
    t.equal(await openWebSockets(), 15);
    await allTalk([...movable, ...older]);
  });

  await t.test("SIGUSR2 upgrades too, and what cannot move is drained at the deadline", async (t) => {
    const late = await openChatter(t, daemon, "a.test", { maxVersion: "TLSv1.2" });
    const before = await daemon.status();
    const from = daemon.logs.length;
    daemon.signal("SIGUSR2");
    t.has(await daemon.waitForLog("upgraded", { from }), { moved: isNative ? 12 : 0 });
    t.equal(await late.closed, 1001);
    await allGone(pidsOf(before).slice(1));
    await allTalk([...movable, ...older]);
    await eventually(async () => (await openWebSockets()) === 15, "the count of two generations");
    t.has(await metricsOf(daemon), {
      'events_total{event="closed_for_upgrade"}': 1,
      'events_total{event="upgrade"}': 3,
    });
  });

  await t.test("tunnels outlast a killed master in the same way", async (t) => {
    const before = await daemon.status();
    process.kill(before.master.pid, "SIGKILL");
    await allGone(pidsOf(before).slice(1));
    await allTalk([...movable, ...older]);
    await eventually(async () => (await openWebSockets()) === 15, "the new master to count every WebSocket");
    t.equal((await daemon.status()).workers[0].tunnels, isNative ? 12 : 0);
  });

  await t.test("a stop drains every generation", async (t) => {
    session.close();
    const { code } = await daemon.stop();
    t.equal(code, 0);
    t.strictSame(new Set(await Promise.all([...movable, ...older].map(({ closed }) => closed))), new Set([1001]));
  });
});

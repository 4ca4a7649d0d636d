import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  eventually,
  isAlive,
  makeCertificate,
  request,
  startApp,
  startBus,
  startDaemon,
  startRawBackend,
  temporaryDirectory,
} from "../../testkit/index.js";
import {
  copyInstallation,
  crashingWhile,
  health,
  pidsOf,
  routesOf,
  startTraffic,
  unableToForkWhile,
} from "../../testkit/operator.js";

const CLIENTS = 2;

t.test("a router whose processes are killed", async (t) => {
  const [app, slow, bus] = await Promise.all([startApp(t), startRawBackend(t), startBus(t)]);
  const daemon = await startDaemon(t, {
    certificate: makeCertificate(),
    settings: { workers: 2, access_log: "off", warmup: 0 },
    args: ["--nats", bus.url, "--route", `slow.test=${slow.address}`],
  });
  const { host, port } = app;
  // This publisher never sends again, so only the router's own memory keeps the route.
  await bus.publish("router.register", { host, port, uris: ["a.test"] });
  await daemon.control.call("register", { announcement: { host, port, uris: ["leased.test"] } });
  await daemon.addRoute("added.test", app);
  await eventually(async () => (await daemon.status()).routes === 4, "every route");

  await t.test("a killed worker is replaced, and loses only what it had in flight", async (t) => {
    const [victim, survivor] = (await daemon.status()).workers;
    const traffic = startTraffic(t, daemon, "a.test", CLIENTS);
    await traffic.flowing();
    process.kill(victim.pid, "SIGKILL");
    await daemon.waitForLog({ msg: "a worker died", pid: victim.pid, cause: "was killed by SIGKILL" });
    const heir = await daemon.waitForLog("replaced a worker");
    await traffic.flowing();
    const { 200: served, cut = 0, ...others } = await traffic.stop();
    t.ok(served > 0 && cut <= CLIENTS, `${served} served, ${cut} cut`);
    t.strictSame(others, {});
    t.strictSame(pidsOf(await daemon.status()).slice(2), [survivor.pid, heir.pid]);
  });

  await t.test("a killed master is replaced with the whole table, and no request fails", async (t) => {
    const before = await daemon.status();
    const routes = await routesOf(daemon);
    const first = await daemon.connectTls();
    first.write("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
    await first.readMessage();
    first.close();
    const held = await daemon.connect();
    held.write("GET / HTTP/1.1\r\nHost: slow.test\r\n\r\n");
    const upstream = await slow.accept();
    await upstream.readMessage();
    writeFileSync(daemon.configFile, "broken since: [");

    const traffic = startTraffic(t, daemon, "a.test", CLIENTS);
    await traffic.flowing();
    const from = daemon.logs.length;
    process.kill(before.master.pid, "SIGKILL");
    await daemon.waitForLog({ msg: "the master died", pid: before.master.pid });
    t.equal((await health(daemon)).status, 200);
    const { listeners } = await daemon.waitForLog("ready", { from });
    t.strictSame(listeners, before.listeners);

    await eventually(() => before.workers.filter(({ pid }) => isAlive(pid)).length === 1, "the idle orphan's exit");
    upstream.respond(200, {}, "late");
    t.match(await held.readMessage(), { status: 200, body: "late" }, "an orphan finishes its request");
    held.close();
    await eventually(() => !before.workers.some(({ pid }) => isAlive(pid)), "the last orphan's exit");
    await traffic.flowing();
    t.strictSame(Object.keys(await traffic.stop()), ["200"]);
    t.strictSame(await routesOf(daemon), routes);
    t.ok((await daemon.connectTls({ session: first.session })).socket.isSessionReused(), "tickets still hold");
  });

  await t.test("nothing outlives a killed keeper, and its lock does not hinder the next", async (t) => {
    const pids = pidsOf(await daemon.status());
    process.kill(pids.at(-1), "SIGSTOP");
    daemon.signal("SIGKILL");
    await eventually(() => !pids.some(isAlive), "every process to end");

    const next = await startDaemon(t, { stateDir: daemon.stateDir });
    t.equal((await request(next.port, { host: "added.test" })).status, 200);
  });
});

t.test("a crash loop is slowed down, and ends when its cause does", async (t) => {
  const app = await startApp(t);
  const [workerMarker, masterMarker] = ["worker", "master"].map((name) => join(temporaryDirectory(), name));
  const preloads = [crashingWhile(workerMarker, /worker.cjs/), crashingWhile(masterMarker, /master-process/)];
  const env = { NODE_OPTIONS: preloads.map(({ NODE_OPTIONS }) => NODE_OPTIONS).join(" ") };
  const daemon = await startDaemon(t, { env, args: ["--route", `a.test=${app.address}`] });
  const cases = [
    { marker: workerMarker, died: "a worker died", mended: "replaced a worker", index: 2, status: 503 },
    { marker: masterMarker, died: "the master died", mended: "ready", index: 1 },
  ];
  for (const { marker, died, mended, index, status } of cases) {
    const from = daemon.logs.length;
    const pid = pidsOf(await daemon.status())[index];
    writeFileSync(marker, "");
    process.kill(pid, "SIGKILL");
    await daemon.waitForLog({ msg: died, replace_in_ms: 400 });
    const pauses = daemon.logs.filter(({ msg }) => msg === died).map((line) => line.replace_in_ms);
    t.strictSame(pauses.slice(0, 4), [0, 100, 200, 400]);
    if (status) t.equal((await health(daemon)).status, status);

    const waiting = request(daemon.port, { host: "a.test" });
    rmSync(marker);
    await daemon.waitForLog(mended, { from });
    t.equal((await waiting).status, 200, "a connection made meanwhile is served");
    t.equal((await health(daemon)).status, 200);
  }
});

t.test("a fork that the system refuses is tried again, and harms no other process", async (t) => {
  const marker = join(temporaryDirectory(), "short of memory");
  const daemon = await startDaemon(t, { settings: { workers: 2 }, env: unableToForkWhile(marker) });
  const { master, workers } = await daemon.status();
  writeFileSync(marker, "");
  process.kill(workers[0].pid, "SIGKILL");
  await daemon.waitForLog({ msg: "a worker died", cause: "could not be started: spawn ENOMEM" });
  process.kill(master.pid, "SIGKILL");
  await daemon.waitForLog({ msg: "the master died", cause: "could not be started: spawn ENOMEM" });
  t.equal((await request(daemon.port, { host: "a.test" })).status, 404);
  const from = daemon.logs.length;
  rmSync(marker);
  t.match(await daemon.waitForLog("ready", { from }), { workers: 2 });
});

t.test("a worker of another release is not mixed in", async (t) => {
  const { program, setVersion } = copyInstallation();
  const router = await startDaemon(t, { program, settings: { workers: 2 } });
  const { version, workers } = await router.status();
  setVersion("99.0.0");

  process.kill(workers[0].pid, "SIGKILL");
  await router.waitForLog(({ cause }) => /release 99\.0\.0/.test(cause));
  const status = await router.status();
  t.strictSame([status.version, pidsOf(status).slice(2)], [version, [workers[1].pid]]);

  process.kill(workers[1].pid, "SIGKILL");
  await router.waitForLog({ msg: "ready", version: "99.0.0" });
  t.equal((await router.status()).workers.length, 2, "with none left, a whole new generation takes over");
});

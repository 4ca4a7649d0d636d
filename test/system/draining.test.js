import { join } from "node:path";
import t from "tap";
import { freePort } from "../../scripts/free-port.js";
import { openCrowd, startCountingApp } from "../../testkit/crowd.js";
import {
  eachTransport,
  eventually,
  isAlive,
  request,
  ROOT,
  spawnCommand,
  startBus,
  startDaemon,
} from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { routesOf, untilAnswers } from "../../testkit/operator.js";
import { reloadWith } from "../../testkit/reloading.js";

/** Says how many WebSockets it has when it is signalled. */
const APP = `
  const { WebSocketServer } = require(${JSON.stringify(join(ROOT, "node_modules", "ws"))});
  const server = new WebSocketServer({ host: "127.0.0.1", port: process.env.PORT });
  process.on("SIGTERM", () => {
    console.log("signalled with " + [...server.clients].filter((socket) => socket.readyState === 1).length);
    process.exit(0);
  });
`;
const all = (count, value) => Array(count).fill(value);
t.jobs = 3;

async function startRouter(t, settings) {
  const daemon = await startDaemon(t, { settings });
  const announce = (command, uri, { host, port }, fields) =>
    daemon.control.call(command, { announcement: { uris: [uri], host, port, ...fields } });
  async function answerers(host, fields) {
    const responses = await Promise.all(all(12).map(() => request(daemon.port, { host, fields })));
    return [...new Set(responses.map(({ status, body }) => (status === 200 ? String(body) : status)))].sort();
  }
  async function killMaster() {
    const { pid } = (await daemon.status()).master;
    process.kill(pid, "SIGKILL");
    await daemon.waitForLog("the master died");
    await eventually(async () => (await daemon.status().catch(() => null))?.master.pid, "a new master");
  }
  return Object.assign(daemon, { announce, answerers, killMaster });
}

eachTransport(t, async (t, transport) => {
  const bus = await startBus(t);
  let successors;
  const settings = { transport, workers: 2, warmup: "0s", nats: bus.url, unregister_grace: "1s", drain_timeout: "1s" };
  const daemon = await startRouter(t, settings);
  const [a, b] = await Promise.all(["a", "b"].map((name) => startCountingApp(t, { name })));

  await t.test("a drained endpoint gets nothing new, and its WebSockets close with 1012", async (t) => {
    await daemon.announce("register", "app.test", a, { private_instance_id: "a1" });
    await daemon.addRoute("other.test", a);
    const crowd = await openCrowd(t, daemon, "app.test", 40, { comesBack: true });
    const bystanders = await openCrowd(t, daemon, "other.test", 2);
    await daemon.announce("register", "app.test", b);
    const sticky = { Cookie: "JSESSIONID=1; __VCAP_ID__=a1" };
    t.same(await daemon.answerers("app.test", sticky), ["a"]);

    const { code, stdout } = await daemon.run("drain", "app.test", a.address, "--over", "500ms", "--json");
    t.equal(code, 0);
    t.same(JSON.parse(stdout), {
      route: "app.test",
      address: a.address,
      websockets: 40,
      requests: 0,
      over_ms: 500,
      requests_left: 0,
    });
    await eventually(() => b.open() === 40 && a.closes.length === 40, "the clients to come back");
    t.same([crowd.closes, a.closes, bystanders.closes], [all(40, 1012), all(40, 1012), []]);

    await daemon.announce("register", "app.test", a, { private_instance_id: "a1", protocol: "http2" });
    t.same(await daemon.answerers("app.test", sticky), ["b"], "whatever heartbeats and cookies say");
    t.same(await daemon.answerers("other.test"), ["a"], "its other routes are left alone");
    t.same(
      (await routesOf(daemon))["app.test"].map(({ drained }) => drained),
      [true, undefined],
    );
    t.match((await daemon.run("explain", "app.test")).stdout, `${a.address}  drained`);
    const metrics = parseMetrics(String((await request(daemon.statusPort, { target: "/metrics" })).body));
    t.has(metrics, { 'events_total{event="drain"}': 1, 'events_total{event="closed_for_drain"}': 40 });
    await daemon.waitForLog({ msg: "drained an endpoint", address: a.address });

    await daemon.announce("register", "app.test", a, { private_instance_id: "a2" });
    t.same(await daemon.answerers("app.test"), ["a", "b"], "a new instance at its address is served");
    successors = await openCrowd(t.parent, daemon, "app.test", 4);
  });

  await t.test("an undone drain spares the rest, and fails the command that waits", async (t) => {
    await daemon.addRoute("undo.test", a);
    const crowd = await openCrowd(t, daemon, "undo.test", 30);
    const draining = daemon.run("drain", "undo.test", a.address, "--over", "1h");
    await crowd.closed(1);
    t.same(await daemon.answerers("undo.test"), [503]);
    t.match((await daemon.run("explain", "undo.test")).stdout, `${a.address}  drained`);
    t.match(await daemon.run("drain", "undo.test", a.address, "--undo"), { code: 0, stdout: /Serving again/ });
    t.match(await draining, { code: 1, stderr: /in service again/ });
    t.same(await daemon.answerers("undo.test"), ["a"]);
    t.ok(crowd.closes.length <= 6, "a worker had closed its first, or its handful");
  });

  await t.test("an unregister drains after the grace; a return or an expiry closes nothing", async (t) => {
    const crowds = {};
    const about = (uri) => ({ uris: [uri], host: a.host, port: a.port });
    for (const uri of ["back.test", "expired.test", "gone.test"]) {
      await bus.publish("router.register", about(uri));
      await untilAnswers(daemon, uri, 200);
      await daemon.status();
      crowds[uri] = await openCrowd(t, daemon, uri, 14);
    }
    await bus.publish("router.register", { ...about("expired.test"), stale_threshold_in_seconds: 1 });
    await untilAnswers(daemon, "expired.test", 503);
    await Promise.all(["unregister", "register"].map((verb) => bus.publish(`router.${verb}`, about("back.test"))));
    await daemon.waitForLog({ msg: "an endpoint is back, and keeps its WebSockets", route: "back.test" });
    await bus.publish("router.unregister", about("gone.test"));
    await crowds["gone.test"].closed(14);
    t.same(crowds["gone.test"].closes, all(14, 1012));
    t.same([crowds["back.test"].closes, crowds["expired.test"].closes], [[], []]);
    t.equal((await daemon.run("drain", "expired.test", a.address, "--over", "0s")).code, 0, "but drain does");
    await crowds["expired.test"].closed(14);
  });

  t.same(successors.closes, [], "the first drain left the next instance's WebSockets alone");

  await t.test("marks and graces outlive an upgrade", async (t) => {
    await reloadWith(daemon, { ...settings, unregister_grace: "3s" });
    const app = await startCountingApp(t);
    await daemon.addRoute("marked.test", app);
    await daemon.control.call("drain", { uri: "marked.test", target: app });
    const crowds = [];
    for (const uri of ["graced.test", "later.test"]) {
      await daemon.addRoute(uri, app);
      crowds.push(await openCrowd(t, daemon, uri, 14));
    }
    await daemon.removeRoute("graced.test");
    t.equal((await daemon.run("upgrade")).code, 0);
    t.same(await daemon.answerers("marked.test"), [503], "a mark outlives an upgrade");
    t.match(await daemon.run("drain", "later.test", app.address, "--json"), { code: 0, stdout: '"websockets": 14' });
    for (const crowd of crowds) await crowd.closed(14);
    t.same(
      crowds.flatMap(({ closes }) => closes),
      all(28, 1012),
      "so does a grace; and a drain reaches older WebSockets",
    );
    if (transport === "portable") return;

    await daemon.addRoute("orphaned.test", app);
    const orphaned = await openCrowd(t, daemon, "orphaned.test", 14);
    await daemon.removeRoute("orphaned.test");
    // It returns once the keeper has been told of all that is pending.
    await daemon.control.call("drain", { uri: "marked.test", target: app });
    await daemon.killMaster();
    await orphaned.closed(14);
    t.same(orphaned.closes, all(14, 1012), "a grace outlives a master's death");
  });
});

t.test("marks, and the rules of a route that was all drained, outlive workers and masters", async (t) => {
  const [a, b] = await Promise.all(["a", "b"].map((name) => startCountingApp(t, { name })));
  const routes = [
    { uri: "app.test", targets: [a.address, b.address], host: "inside.test" },
    { uri: "alone.test", targets: [a.address], host: "alone.inside.test" },
  ];
  const bus = await startBus(t);
  const daemon = await startRouter(t, {
    routes,
    warmup: "0s",
    nats: bus.url,
    empty_route_time: "1m",
    unregister_grace: "never",
  });
  for (const uri of ["app.test", "alone.test"]) await daemon.control.call("drain", { uri, target: a });
  t.same(await daemon.answerers("alone.test"), [503], "as a route that has lost its last endpoint");

  const [{ pid }] = (await daemon.status()).workers;
  await daemon.killMaster();
  await eventually(() => !isAlive(pid), "the old worker to leave");
  t.same([await daemon.answerers("app.test"), await daemon.answerers("alone.test")], [["b"], [503]]);
  t.equal(b.requests.at(-1).headers.host, "inside.test");
  await daemon.control.call("drain-undo", { uri: "alone.test", target: a });
  t.same(await daemon.answerers("alone.test"), ["a"]);
  t.equal(a.requests.at(-1).headers.host, "alone.inside.test");

  t.match(await daemon.run("drain", "app.test", "127.0.0.1:1"), {
    code: 1,
    stderr: /no route app.test to 127.0.0.1:1/,
  });
  t.match(await daemon.run("drain", "app.test", a.address, "--over", "soon"), { code: 2, stderr: /--over/ });
  t.match(await daemon.run("rebalance", "nowhere.test"), { code: 1, stderr: /no route nowhere.test/ });

  await t.test(
    "with no grace to end, only register's own unregister drains, and before it signals its app",
    async (t) => {
      const app = await startCountingApp(t);
      await daemon.announce("register", "kept.test", app);
      const kept = await openCrowd(t, daemon, "kept.test", 4);
      await daemon.announce("unregister", "kept.test", app);

      const ways = { "control.test": ["--state-dir", daemon.stateDir], "bus.test": ["--nats", bus.url] };
      const retire = async ([uri, flags]) => {
        const command = ["--port", await freePort(), "--drain-timeout", "6s", "--", process.execPath, "-e", APP];
        const program = spawnCommand(["register", uri, ...flags, ...command]);
        t.teardown(() => program.close());
        await eventually(async () => (await routesOf(daemon))[uri], uri);
        await daemon.status();
        const crowd = await openCrowd(t, daemon, uri, 4);
        program.signal("SIGTERM");
        t.match(await program.exited(), { code: 0, stdout: "signalled with 0" }, uri);
        await crowd.closed(4);
        t.same(crowd.closes, all(4, 1012));
      };
      await Promise.all(Object.entries(ways).map(retire));
      t.same(kept.closes, []);
    },
  );
});

// What is under way when an upgrade comes goes on after it.
import t from "tap";
import { openCrowd, startCountingApp } from "../../testkit/crowd.js";
import { eventually, request, startApp, startDaemon } from "../../testkit/index.js";
import { routesOf } from "../../testkit/operator.js";
import { spawnCommand } from "../../testkit/processes.js";

const all = (count, value) => Array(count).fill(value);
t.jobs = 3;

async function startRouter(t, settings) {
  const daemon = await startDaemon(t, { settings: { warmup: 0, ...settings } });
  const announce = (command, uri, { host, port }, fields) =>
    daemon.control.call(command, { announcement: { uris: [uri], host, port, ...fields } });
  const answer = async (host) => {
    const { status, body } = await request(daemon.port, { host });
    return status === 200 ? String(body) : status;
  };
  return Object.assign(daemon, { announce, answer, upgrade: () => daemon.control.call("upgrade", {}) });
}

t.test("drains, graces, limits and waiting requests go on through two upgrades", async (t) => {
  const settings = {
    unregister_grace: "1h",
    timeouts: { next_endpoint: "2m", request_head: "2m" },
    limits: { route_connections: 20 },
    workers: 1,
  };
  const daemon = await startRouter(t, settings);
  const { transport } = await daemon.status();
  const [a, b] = await Promise.all(["a", "b"].map((name) => startCountingApp(t, { name })));
  const [newcomer, unused] = await Promise.all([daemon.connect(), daemon.connect()]);
  const crowds = {};
  for (const [uri, count] of Object.entries({ "drained.test": 12, "left.test": 3, "full.test": 20 })) {
    await daemon.announce("register", uri, a);
    crowds[uri] = await openCrowd(t, daemon, uri, count);
  }
  await daemon.announce("register", "drained.test", b);
  await daemon.announce("unregister", "left.test", a);
  const draining = spawnCommand(["drain", "drained.test", a.address, "--over", "1h", "--state-dir", daemon.stateDir]);
  t.teardown(() => draining.killGroup());
  await crowds["drained.test"].closed(1);
  await daemon.addRoute("restarting.test", a);
  await daemon.removeRoute("restarting.test");
  const waiting = daemon.answer("restarting.test").catch(({ message }) => message);
  await daemon.waitForLog("requests wait for an endpoint");

  await daemon.upgrade();
  await daemon.upgrade();

  await daemon.addRoute("restarting.test", b);
  t.equal(await waiting, "b", "a request that waits in an old worker gets the next endpoint");
  t.equal(await daemon.answer("full.test"), transport === "native" ? 503 : "a", "WebSockets that moved still count");
  t.same(await Promise.all(all(4, "drained.test").map(daemon.answer)), all(4, "b"), "the drain holds");
  t.equal(crowds["drained.test"].closes.length, 1, "and keeps its pace");
  t.notOk(
    daemon.logs.some(({ msg }) => msg === "drained an endpoint"),
    "a move is not its end",
  );
  await daemon.control.call("drain", { uri: "drained.test", target: a, over: 0 });
  t.has(await draining.exited(), { code: 0 }, "its command has waited");
  await crowds["drained.test"].closed(12);
  t.same(crowds["drained.test"].closes, all(12, 1012));

  t.same(crowds["left.test"].closes, [], "the grace goes on");
  await daemon.announce("register", "left.test", a);
  await daemon.waitForLog({ msg: "an endpoint is back, and keeps its WebSockets", route: "left.test" });

  newcomer.write("GET / HTTP/1.1\r\nHost: restarting.test\r\n\r\n");
  t.match(await newcomer.readMessage(), { body: "b" }, "a connection keeps its time for a first request");
  newcomer.close();
  daemon.signal("SIGTERM");
  await t.resolves(unused.ended(), "but a stop does not wait for an unused one");
});

t.test("a verdict of the last moment is handed over, and a grace ends under the next master", async (t) => {
  const checks = { interval: "200ms", path: "/up", failures: 1, successes: 100 };
  const daemon = await startRouter(t, { health_checks: checks, unregister_grace: "3s", drain_timeout: "1s" });
  const leaver = await startCountingApp(t);
  await daemon.announce("register", "left.test", leaver);
  const crowd = await openCrowd(t, daemon, "left.test", 3);
  // One after another fails once, so that some verdict is fresh whenever the old master yields.
  let sick = null;
  const apps = await Promise.all(
    all(40).map((_, index) =>
      startApp(t, { handler: (_, response) => response.writeHead(sick === index ? 500 : 200).end() }),
    ),
  );
  await daemon.addRoute("app.test", ...apps);
  await daemon.announce("unregister", "left.test", leaver);
  const upgraded = daemon.upgrade();
  let isDone = false;
  void upgraded.finally(() => (isDone = true));
  const verdicts = () => daemon.logs.filter(({ msg }) => msg === "an endpoint failed its health checks");
  const isDown = async (index) => (await routesOf(daemon))["app.test"][index].down === true;
  for (sick = 0; sick < apps.length && !isDone; sick++) await eventually(() => isDown(sick), "a verdict");
  await upgraded;
  t.ok(verdicts().length > 0);
  const endpoints = (await routesOf(daemon))["app.test"].slice(0, sick);
  t.same(
    endpoints.map(({ down }) => down),
    all(sick, true),
  );
  await crowd.closed(3);
  t.same(crowd.closes, all(3, 1012));
});

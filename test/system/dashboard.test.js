import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { WebSocket } from "ws";
import { openCrowd } from "../../testkit/crowd.js";
import { closedPort, eventually, request, startApp, startBus, startDaemon, within } from "../../testkit/index.js";
import { copyInstallation } from "../../testkit/operator.js";
import { reloadWith } from "../../testkit/reloading.js";

const bus = await startBus(t);
const [daemon, app] = await Promise.all([startDaemon(t, { args: ["--nats", bus.url, "--warmup", "0s"] }), startApp(t)]);
const origin = `http://127.0.0.1:${daemon.statusPort}`;

/** Gives the socket, with `state` and `points` as a page would hold them; or the status that refused it. */
function openFeed(headers = {}) {
  const socket = new WebSocket(`ws://127.0.0.1:${daemon.statusPort}/dashboard/feed`, { headers });
  socket.state = {};
  socket.closed = new Promise((resolve) => socket.on("close", resolve));
  socket.points = [];
  socket.on("message", (data) => socket.points.push(...Object.assign(socket.state, JSON.parse(data)).points));
  const opened = new Promise((resolve) => {
    socket.once("message", () => resolve(socket));
    socket.on("error", ({ message }) => resolve(Number(/\d{3}$/.exec(message))));
  });
  return within(opened, "the feed");
}

async function statusOfFeed(headers) {
  const feed = await openFeed(headers);
  if (typeof feed === "number") return feed;
  feed.close();
  await feed.closed;
  return 101;
}

t.test("the page is served under a strict policy, and nothing else of its folder is", async (t) => {
  const { status, headers } = await fetch(origin);
  t.equal(status, 200);
  t.match(headers.get("content-security-policy"), /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  const statusOf = async (target, host = "localhost") => (await request(daemon.statusPort, { host, target })).status;
  for (const target of ["/dashboard/tsconfig.json", "/dashboard/../package.json"]) t.equal(await statusOf(target), 404);
  t.equal(await statusOf("/dashboard/feed"), 426);
  t.equal(await statusOf("/", "rebound.test"), 403);
});

t.test("a probe that offers h2c still gets a plain answer", async (t) => {
  const fields = { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "" };
  for (const target of ["/health", "/metrics"]) {
    t.equal((await request(daemon.statusPort, { host: "localhost", target, fields })).status, 200, target);
  }
});

t.test("the feed takes its own page and scripts, and no other page", async (t) => {
  for (const headers of [{}, { Origin: origin }]) t.equal(await statusOfFeed(headers), 101);
  for (const Origin of ["http://other.test", "null", "http://127.0.0.1:1", `${origin}.other.test`]) {
    t.equal(await statusOfFeed({ Origin }), 403, Origin);
  }
  t.equal(await statusOfFeed({ Host: "rebound.test", Origin: "http://rebound.test" }), 403);
});

t.test("a viewer that sends anything but a view is closed", async (t) => {
  const cases = [
    [1008, ["{"]],
    [1008, ['{"sort":"constructor"}']],
    [1008, ['{"page":-1}']],
    [1009, [" ".repeat(9000)]],
    [1006, Array(200).fill("{}")],
  ];
  for (const [code, messages] of cases) {
    const feed = await openFeed();
    for (const message of messages) feed.send(message);
    t.equal(await within(feed.closed, "the close"), code, messages[0].slice(0, 24));
  }
});

t.test("viewers are capped", async (t) => {
  const feeds = [];
  await eventually(async () => {
    const feed = await openFeed();
    return feed !== 503 && feeds.push(feed) === 32;
  }, "32 viewers");
  t.equal(await openFeed(), 503);
  for (const feed of feeds) feed.close();
  await eventually(async () => (await statusOfFeed()) === 101, "room for another");
});

t.test("an endpoint shows its WebSockets, and that it is drained", async (t) => {
  await daemon.addRoute("drained.test", app);
  await openCrowd(t, daemon, "drained.test", 8);
  await daemon.control.call("drain", { uri: "drained.test", target: app, over: 3_600_000 });
  const feed = await openFeed();
  feed.send(JSON.stringify({ search: "", sort: "name", descending: false, page: 0, route: "drained.test" }));
  await eventually(() => feed.state.route?.endpoints[0].websockets === 7, "all but the first to be shown as open");
  t.has(feed.state.route, { row: { drained: 1 }, endpoints: [{ state: "drained" }] });
  feed.close();
  await feed.closed;
  await daemon.removeRoute("drained.test");
});

t.test("the nodes are asked what they run once somebody looks", async (t) => {
  const agent = await bus.connect();
  const report = {
    ...{ protocol: 1, node: "edge-1", instance: "i", running: "legacy", healthy: false, exception: null },
    ...{ setting: { revision: 3, stack: "router2g", id: "s" }, known: [], activity: null, outcome: null },
  };
  agent.subscribe("router2g.cluster", { callback: (_, message) => message.respond(JSON.stringify(report)) });
  await agent.flush();
  await eventually(async () => {
    const feed = await openFeed();
    await eventually(() => feed.state.cluster.state !== "asking", "the survey");
    feed.close();
    await feed.closed;
    return (t.context.cluster = feed.state.cluster).state === "known";
  }, "the agent to be heard");
  const nodes = [{ name: "edge-1", stack: "legacy", state: "unhealthy", note: "catching up" }];
  t.strictSame(t.context.cluster, { state: "known", stack: "router2g", revision: 3, nodes });
});

t.test("an upgrade keeps the endpoints' states, the charts and the events", async (t) => {
  await Promise.all([daemon.addRoute("dead.test", closedPort(t)), daemon.addRoute("crowd.test", app)]);
  await openCrowd(t, daemon, "crowd.test", 8);
  await request(daemon.port, { host: "dead.test" });
  const watch = async (isDone) => {
    const feed = await openFeed();
    feed.send(JSON.stringify({ route: "dead.test" }));
    await eventually(() => feed.state.route && isDone(feed), "the figures");
    feed.close();
    return feed;
  };
  const before = await watch(({ points }) => points.at(-1)?.websockets === 8);
  t.equal((await daemon.run("upgrade")).code, 0);
  const upgradedAt = Date.now();
  const after = await watch(({ points }) => points.at(-1)?.at > upgradedAt);
  t.has(after.state.route, { row: { failing: 1 }, endpoints: [{ state: "failing", cause: "connect_failed" }] });
  t.strictSame(after.points.slice(0, before.points.length), before.points);
  const since = after.points.slice(before.points.length);
  t.strictSame([...new Set(since.map(({ websockets }) => websockets))], [8]);
  t.strictSame(after.state.events.slice(-before.state.events.length), before.state.events);
  t.equal(after.state.events[0].message, "upgraded");
});

t.test("credentials guard the feed, and end the viewers that lack them", async (t) => {
  const before = await openFeed();
  await reloadWith(daemon, { status: { user: "ops", password: "secret" } });
  await within(before.closed, "the old viewer to be dropped");
  t.equal((await fetch(origin)).status, 401);
  t.equal(await statusOfFeed({ Origin: origin }), 401);
  const Authorization = `Basic ${btoa("ops:secret")}`;
  t.equal(await statusOfFeed({ Authorization, Origin: "http://other.test" }), 403);
  const feed = await openFeed({ Authorization, Host: "router.test", Origin: "https://router.test" });
  const closed = once(feed, "close");
  t.equal((await daemon.stop()).code, 0, "an open feed does not hold up a stop");
  await closed;
});

t.test("a router whose page is missing warns, and serves all the same", async (t) => {
  const { root, program } = copyInstallation();
  rmSync(join(root, "dashboard"), { recursive: true, force: true });
  const router = await startDaemon(t, { program });
  t.match(await router.waitForLog(({ msg }) => /dashboard's files/.test(msg)), { level: 40, cause: /ENOENT/ });
  t.equal((await request(router.statusPort, { host: "localhost" })).status, 404);
});

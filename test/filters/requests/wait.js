import t from "tap";
import { register, startHttp2App } from "../../../testkit/http2-backends.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import {
  closedPort,
  eventually,
  HTTP2_DOWNSTREAM,
  KB,
  makeCertificate,
  needing,
  noise,
  PROTOCOL_DOWNSTREAMS,
  request,
  runCases,
  startApp,
  startRawBackend,
} from "../../../testkit/index.js";
import { untilAnswers } from "../../../testkit/operator.js";

function waited(daemon) {
  daemon.sync();
  return daemon.occurrences.request_waited ?? 0;
}

/** Returns what `send` does, once `count` more requests have begun to wait. */
async function parked(daemon, count, send) {
  const before = waited(daemon);
  const calls = await send();
  await eventually(() => waited(daemon) === before + count, `${count} requests to wait`);
  return calls;
}

async function vacate(daemon, uri) {
  await daemon.addRoute(uri, { host: "127.0.0.1", port: 1 });
  await daemon.removeRoute(uri);
}

/** Each takes a stage's app away, and returns what brings it back. */
const RESTARTS = {
  async "an unregister"(t, stage) {
    await vacate(stage.daemon, stage.host);
    return () => stage.app();
  },
  async "a refusal"(t, stage) {
    const { port, release } = stage.closedPort();
    await stage.route({ host: "127.0.0.1", port });
    return () => release().then(() => startApp(t, { port }));
  },
};

const across = (title, body) =>
  Object.fromEntries(
    Object.entries(RESTARTS).map(([name, restart]) => [
      `${title} across ${name}`,
      async (t, stage) => body(t, stage, await restart(t, stage)),
    ]),
  );

runCases(t, {
  downstreams: PROTOCOL_DOWNSTREAMS,
  settings: { timeouts: { next_endpoint: "2m", half_closed: "200ms" } },
  everyDownstream: {
    ...across("requests wait, and clients leave,", async (t, stage, bringBack) => {
      const bodies = [5, 300 * KB].map((length) => noise(length, length));
      const [reset, closed] = await Promise.all([stage.connect(), stage.connect()]);
      const [leaver, chunked, ...calls] = await parked(stage.daemon, 6, async () => {
        closed.send({ host: stage.host, target: "/closed" });
        return Promise.all([
          reset.send({ host: stage.host, method: "POST", target: "/reset", streaming: true }),
          stage.send({ method: "POST", target: "/chunked", streaming: true }),
          stage.send({ target: "/" }),
          ...bodies.map((body, index) => stage.send({ method: "POST", target: `/${index}`, body })),
        ]);
      });
      await Promise.all([leaver.write("never"), chunked.write("before ")]);
      leaver.cancel();
      closed.close();
      await stage.logged({ status: 499, method: "POST" });
      await stage.logged({ status: 499, method: "GET" });

      const app = await bringBack();
      for (const call of calls) t.equal((await call.response()).status, 200);
      await chunked.write("after");
      await chunked.end();
      t.equal((await chunked.response()).status, 200);
      const [short, long] = bodies.map((body) => Buffer.from(body, "latin1").toString("latin1"));
      t.strictSame(app.requests.map(({ target, body }) => [target, body]).sort(), [
        ["/", ""],
        ["/0", short],
        ["/1", long],
        ["/chunked", "before after"],
      ]);
    }),
    ...needing(
      "websockets",
      across("a handshake waits", async (t, stage, bringBack) => {
        const session = await stage.connect();
        const call = await parked(stage.daemon, 1, () => session.openWebSocket({ host: stage.host }));
        const app = await bringBack();
        await call.tunnel();
        t.equal(app.webSockets.clients.size, 1);
      }),
    ),
  },
});

t.test("what a wait must not change, and its bound", async (t) => {
  const settings = { timeouts: { next_endpoint: "2m" }, limits: { request_body: 1000, streams: 1000 } };
  const daemon = await startRouter(t, { settings, certificate: makeCertificate() });
  const session = await HTTP2_DOWNSTREAM.connect(daemon);
  t.teardown(() => session.close());
  const [root, api] = await Promise.all([startApp(t, { name: "root" }), startApp(t, { name: "api" })]);
  const send = (request) => parked(daemon, 1, () => session.send(request));
  t.equal((await request(daemon.port, { host: "never.test" })).status, 404);

  await daemon.addRoute("a.test", root);
  await vacate(daemon, "a.test/api");
  const call = await send({ host: "a.test", target: "/api/x" });
  const upload = await send({ host: "a.test", method: "POST", target: "/api", streaming: true });
  await upload.write("x".repeat(1001));
  t.match(await daemon.waitForLog("requests wait for an endpoint"), { route: "a.test/api" });
  await daemon.addRoute("a.test/api", api);
  t.equal(String((await call.response()).body), "api", "the shorter route does not get it");
  t.equal((await upload.response()).status, 413);

  await vacate(daemon, "served.test");
  const guarded = await send({ host: "served.test" });
  await register(daemon, "served.test", api, { route_service_url: "https://service.test" });
  t.equal((await guarded.response()).status, 502, "the new endpoint's route service is not passed by");

  await register(daemon, "moved.test", closedPort(t), { protocol: "http2" });
  const moving = await send({ host: "moved.test" });
  const heir = await startHttp2App(t, (_, response) => response.end("heir"));
  await register(daemon, "moved.test", heir, { protocol: "http2" });
  t.equal(String((await moving.response()).body), "heir", "an app that comes back on another port");

  // Either may be the one that refused last. One by one, each of these crowds would take most of a minute.
  for (const first of [0, 1]) {
    const [host, ports] = [`pair-${first}.test`, [closedPort(t), closedPort(t)]];
    await daemon.addRoute(host, ...ports);
    const calls = await parked(daemon, 500, () => Array.from({ length: 500 }, () => session.send({ host })));
    await ports[first].release();
    const app = await startApp(t, { port: ports[first].port });
    await eventually(() => app.requests.length === calls.length, "all to go when one of two endpoints is back");
    await Promise.all(calls.map((call) => call.response()));
  }

  await Promise.all([vacate(daemon, "full.test"), vacate(daemon, "other.test")]);
  const crowd = Array.from({ length: 500 }, () => session.send({ host: "full.test", method: "PUT", streaming: true }));
  t.equal((await crowd.at(-1).head()).status, 503);
  await daemon.waitForLog({ msg: "too many requests wait for an endpoint", route: "full.test" });
  await send({ host: "other.test", method: "PUT", streaming: true });
  crowd[0].cancel();
  await daemon.waitForLog({ host: "full.test", status: 499 });
  await send({ host: "full.test", method: "PUT", streaming: true });
});

t.test("a wait ends, and an app that stays away is not waited for", async (t) => {
  const daemon = await startRouter(t, {
    settings: { empty_route_time: "2m", timeouts: { next_endpoint: "1s" } },
  });
  const root = await startApp(t, { name: "root" });
  await daemon.addRoute("dead.test", closedPort(t));
  await daemon.addRoute("a.test", root);
  await Promise.all([vacate(daemon, "gone.test"), vacate(daemon, "a.test/api")]);
  const [gone, dead, fallen] = await Promise.all([
    request(daemon.port, { host: "gone.test" }),
    request(daemon.port, { host: "dead.test" }),
    request(daemon.port, { host: "a.test", target: "/api" }),
  ]);
  t.strictSame([gone.status, dead.status, String(fallen.body)], [503, 502, "root"]);
  await daemon.waitForLog({ host: "dead.test", cause: "connect_failed" });
  await daemon.waitForLog({ host: "gone.test", cause: "no_endpoints", detail: "timeouts.next_endpoint" });

  for (const [host, status] of Object.entries({ "gone.test": 503, "dead.test": 502 })) {
    const isAnsweredAtOnce = async () => {
      const before = waited(daemon);
      await untilAnswers(daemon, host, status);
      return waited(daemon) === before;
    };
    await t.resolves(eventually(isAnsweredAtOnce, `${host} to be answered with no wait`));
  }
});

t.test("a request that waited is held to the limits of the route that takes it", async (t) => {
  const settings = { timeouts: { next_endpoint: "2s" }, limits: { route_connections: 1 } };
  const daemon = await startRouter(t, { settings });
  const root = await startRawBackend(t);
  await daemon.addRoute("a.test", root);
  const holder = request(daemon.port, { host: "a.test" });
  const peer = await root.accept();
  await vacate(daemon, "a.test/api");
  t.equal((await request(daemon.port, { host: "a.test", target: "/api" })).status, 503);
  t.has(await daemon.waitForLog(({ msg }) => /route_connections/.test(msg)), { route: "a.test" });
  peer.respond(200, {}, "held");
  await holder;
  await daemon.addRoute("a.test/api", await startApp(t));
  t.equal((await request(daemon.port, { host: "a.test", target: "/api" })).status, 200, "its first seat is free");
});

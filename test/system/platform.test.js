import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { eventually, formatHead, startApp, startRawBackend, WEBSOCKET_OFFER } from "../../testkit/index.js";
import { startPlatform } from "../../testkit/platform.js";

const APP = "0a1b2c3d-0000-4000-8000-00000000000a";
const PROCESS = "0a1b2c3d-0000-4000-8000-00000000000b";
const PROBE = { fields: { "User-Agent": "HTTP-Monitor/1.1" } };

const platform = await startPlatform(t, { zone: "z1", empty_route_time: "1h", local_address: "127.0.0.7" });
const { daemon, fetch, answers, configure } = platform;
const { echo } = await platform.apps(t, "echo.test", { echo: {} });

const errorOf = ({ status, fields, body }) => [
  status,
  fields.get("x-cf-routererror"),
  fields.get("cache-control"),
  body,
];

t.test("a registration is read as gorouter reads it", async (t) => {
  const { host, port } = echo;
  const message = { Host: host, PORT: port, Protocol: "http", Uris: ["bad uri", "cased.test"] };
  const cased = { host: undefined, port: undefined, uris: undefined, ...message };
  await platform.register("", echo, cased);
  t.equal((await fetch("cased.test")).status, 200);
  t.match(await daemon.waitForLog("skipped a bad URI in a bus message"), { cause: /"bad uri"/ });
  t.notMatch(readFileSync(join(daemon.stateDir, "table.jsonl"), "utf8"), "bad uri", "the saved line must read back");
  await platform.unregister("", echo, cased);
  t.equal((await fetch("cased.test")).status, 503);
});

t.test("a route with a policy refuses everybody", async (t) => {
  await platform.register("echo.test/private", echo, { options: { route_policy_scope: "space" } });
  const { length } = echo.requests;
  for (const target of ["/private", "/%70rivate/x"]) {
    t.match(errorOf(await fetch("echo.test", { target })), [403, "route_policy_unsupported"], target);
  }
  t.equal(echo.requests.length, length);
  t.match((await daemon.control.call("routes", {}))["echo.test/private"], [{ route_policy_scope: "space" }]);
});

async function seenBy(app, host, fields) {
  await fetch(host, { fields });
  return app.requests.at(-1).headers;
}

t.test("a request can name its instance", async (t) => {
  const instance = (index, process) => ({ app: APP, private_instance_index: index, tags: { process_id: process } });
  const { w1 } = await platform.apps(t, "i.test", {
    w0: instance(0, APP),
    w1: instance(1, APP),
    p: instance(2, PROCESS),
  });
  const ofApp = (text) => ({ fields: { "X-Cf-App-Instance": text } });
  const ofProcess = (text) => ({ fields: { "X-Cf-Process-Instance": text } });

  t.strictSame(await answers(3, "i.test", ofApp(`${APP}:1`)), ["w1", "w1", "w1"]);
  t.equal(w1.requests[0].headers["x-cf-app-instance"], undefined);
  t.strictSame(await answers(4, "i.test", ofProcess(APP)), ["w0", "w0", "w1", "w1"]);
  t.strictSame(await answers(2, "i.test", ofProcess(`${APP}:1`)), ["w1", "w1"]);
  t.equal(w1.requests.at(-1).headers["x-cf-process-instance"], `${APP}:1`);
  const both = { ...ofApp(`${APP}:0`).fields, ...ofProcess(PROCESS).fields, Cookie: "JSESSIONID=1; __VCAP_ID__=p" };
  t.strictSame(await answers(2, "i.test", { fields: both }), ["w0", "w0"]);

  const refusal = (code, text) => [400, code, "no-cache, no-store", `400 Bad Request: ${text}\n`];
  const absent = (what, host = "i.test") =>
    refusal("unknown_route", `Requested ${what} does not exist for route ('${host}')`);
  for (const text of [APP, `${APP.toUpperCase()}:0`, "x:0", `${APP}:-1`]) {
    const expected = refusal("invalid_cf_app_instance_header", "Invalid X-CF-App-Instance Header");
    t.strictSame(errorOf(await fetch("i.test", ofApp(text))), expected);
  }
  t.strictSame(
    errorOf(await fetch("i.test", ofProcess(`${APP}:`))),
    refusal("invalid_cf_process_instance_header", "Invalid X-CF-Process-Instance Header"),
  );
  t.strictSame(errorOf(await fetch("i.test", ofApp(`${APP}:7`))), absent(`instance ('7') with guid ('${APP}')`));
  t.strictSame(
    errorOf(await fetch("i.test", ofProcess(`${PROCESS}:0`))),
    absent(`instance ('0') with process guid ('${PROCESS}')`),
  );
  t.strictSame(
    errorOf(await fetch("none.test", ofProcess(PROCESS))),
    absent(`instance with process guid ('${PROCESS}')`, "none.test"),
  );
  await w1.close();
  t.equal((await fetch("i.test", ofApp(`${APP}:1`))).status, 502, "no other instance answers for it");
});

t.test("the router's own zone comes first", async (t) => {
  const zones = { n1: { availability_zone: "z1" }, far: { availability_zone: "z2" }, n2: { availability_zone: "z1" } };
  const { n1, n2 } = await platform.apps(t, "z.test", zones);
  t.strictSame(await answers(3, "z.test"), ["far", "n1", "n2"]);
  await configure({ prefer_zone: true });
  t.strictSame(await answers(4, "z.test"), ["n1", "n1", "n2", "n2"]);
  await Promise.all([n1.close(), n2.close()]);
  t.strictSame(await answers(4, "z.test"), ["far", "far", "far", "far"]);
});

t.test("a full endpoint is passed over, and with all full the answer is 503", async (t) => {
  await configure({ limits: { endpoint_requests: 1 } });
  const backends = [await startRawBackend(t), await startRawBackend(t)];
  for (const [index, backend] of backends.entries()) {
    await platform.register("full.test", backend, { private_instance_id: `f${index}` });
  }
  const pinned = { fields: { Cookie: "JSESSIONID=1; __VCAP_ID__=f0" } };
  const held = [];
  for (const backend of backends) {
    const response = fetch("full.test", pinned);
    const peer = await backend.accept();
    await peer.readHead();
    held.push({ response, peer });
  }
  t.strictSame(errorOf(await fetch("full.test")), [
    503,
    "Connection Limit Reached",
    undefined,
    "503 Service Unavailable: Requested route ('full.test') has reached the connection limit.\n",
  ]);
  held[1].peer.respond();
  await held[1].response;
  const next = fetch("full.test");
  await held[1].peer.readHead();
  for (const { peer } of held) peer.respond();
  t.strictSame([(await next).status, (await held[0].response).status], [200, 200]);
});

t.test("a route that has lost its endpoints answers 503", async (t) => {
  await platform.register("gone.test/api", echo);
  await platform.unregister("gone.test/api", echo);
  t.strictSame(errorOf(await fetch("gone.test", { target: "/api/x" })), [
    503,
    "no_endpoints",
    "public,max-age=2",
    "503 Service Unavailable: Requested route ('gone.test') has no available endpoints.\n",
  ]);
  t.equal((await fetch("gone.test")).status, 404);
  await platform.register("gone.test", echo);
  t.equal((await fetch("gone.test", { target: "/api/x" })).status, 200, "a shorter prefix with endpoints beats it");
});

t.test("a balancer's probe is answered by the router", async (t) => {
  const response = await fetch("echo.test", { target: "/any", ...PROBE });
  t.strictSame(
    [...errorOf(response), response.fields.get("expires")],
    [200, undefined, "private, max-age=0", "ok\n", "0"],
  );
  t.equal((await fetch("echo.test", { fields: { "User-Agent": "HTTP-Monitor/1.1 more" } })).body, "echo");
  await configure({ probe: { hostless: true }, access: { allow: "127.0.0.1" } });
  t.equal((await fetch("echo.test", PROBE)).body, "echo");
  const wire = await daemon.connect({ localAddress: "127.0.0.2" });
  wire.write(formatHead("GET / HTTP/1.0", PROBE.fields));
  t.equal((await wire.readMessage("GET")).body, "ok\n", "whatever the access list says");
  await configure({ probe: { user_agent: "off" } });
  t.equal((await fetch("echo.test", PROBE)).body, "echo");
});

t.test("tracing", async (t) => {
  t.notOk(Object.keys(await seenBy(echo, "echo.test")).some((name) => /b3|trace/.test(name)));
  await configure({ tracing: { b3: true, w3c: true, w3c_tenant: "t1", key: "22" } });
  const { fields } = await fetch("echo.test", { fields: { "X-Vcap-Trace": "22" } });
  const seen = echo.requests.at(-1).headers;
  const [trace, span] = [seen["x-b3-traceid"], seen["x-b3-spanid"]];
  t.match(`${trace} ${span}`, /^[\da-f]{32} [\da-f]{16}$/);
  t.has(seen, { b3: `${trace}-${span}`, traceparent: `00-${trace}-${span}-01`, tracestate: `t1@gorouter=${span}` });
  t.equal(seen["x-vcap-request-id"].replaceAll("-", ""), trace);
  t.equal(fields.get("x-vcap-request-id"), seen["x-vcap-request-id"]);
  const told = ["x-vcap-router", "x-vcap-backend", "x-cf-routeendpoint"];
  t.strictSame(
    told.map((name) => fields.get(name)),
    ["127.0.0.7", echo.address, echo.address],
  );
  t.equal((await fetch("echo.test", { fields: { "X-Vcap-Trace": "23" } })).fields.get("x-vcap-backend"), undefined);
});

t.test("whose scheme counts", async (t) => {
  const rows = [
    [{}, "http"],
    [{ trusted_proxies: "127.0.0.1" }, "wss"],
    [{ trusted_proxies: "127.0.0.1", forwarded_proto: "sanitize" }, "http"],
    [{ trusted_proxies: "127.0.0.1", forwarded_proto: "https" }, "https"],
    [{ forwarded_proto: "https" }, "https"],
  ];
  for (const [settings, expected] of rows) {
    await configure(settings);
    t.equal((await seenBy(echo, "echo.test", { "X-Forwarded-Proto": "wss" }))["x-forwarded-proto"], expected);
  }
});

t.test("header rules hold on every route, and some fields outlast Connection", async (t) => {
  const sent = { Connection: "X-Kept, X-Lost", "X-Kept": "1", "X-Lost": "1", "X-Real-IP": "forged" };
  await configure({ keep_headers: "X-Kept", request_headers: { set: { "X-Real-IP": "{{client}}" } } });
  const seen = await seenBy(echo, "echo.test", sent);
  t.strictSame([seen["x-kept"], seen["x-lost"], seen["x-real-ip"]], ["1", undefined, "127.0.0.1"]);
});

t.test("the old routers' ways with Host", async (t) => {
  await platform.register("127.0.0.1", echo);
  t.equal((await seenBy(echo, "127.0.0.1:80")).host, "127.0.0.1:80");
  await configure({ strip_host_port: true, refuse_client_host: true });
  t.equal((await seenBy(echo, "Echo.test:80")).host, "Echo.test");
  t.match(errorOf(await fetch("127.0.0.1:80")), [400, "empty_host"]);
});

t.test("a limit on the whole attempt", async (t) => {
  await configure({ timeouts: { attempt: "300ms" }, timeout_status: 502 });
  const backend = await startRawBackend(t);
  await platform.register("slow.test", backend);

  const tunnel = await daemon.connect();
  t.teardown(() => tunnel.close());
  tunnel.write(formatHead("GET / HTTP/1.1", { Host: "slow.test", ...WEBSOCKET_OFFER }));
  const upgrading = await backend.accept();
  t.match(errorOf(await fetch("slow.test")), [502, "endpoint_failure (timeout)"]);
  await backend.accept();
  upgrading.respond(401);
  t.equal((await tunnel.readHead()).status, 401, "an upgrade is exempt");

  const endless = await startApp(t, {
    handler(_request, response) {
      const timer = setInterval(() => response.write("x"), 10);
      response.on("close", () => clearInterval(timer));
    },
  });
  await platform.register("endless.test", endless);
  await t.rejects(fetch("endless.test"), { code: "CUT_SHORT" });
  t.ok(await daemon.waitForLog({ host: "endless.test", cause: "attempt_timeout" }));
});

t.test("a route that leads back to the router ends in 508", async (t) => {
  const router = `127.0.0.1:${daemon.port}`;
  const hiding = { uri: "hidden.test", targets: router, request_headers: { remove: "X-Vcap-Request-Id" } };
  await configure({ routes: [`loop.test=${router}`, hiding] });
  t.match(errorOf(await fetch("loop.test", { method: "POST", body: "x" })), [508, "loop_detected"]);
  t.equal((await fetch("loop.test", { fields: WEBSOCKET_OFFER })).status, 508);
  t.equal((await fetch("hidden.test", { fields: { "Router2g-Hops": "-99" } })).status, 508);
  t.equal((await seenBy(echo, "echo.test"))["router2g-hops"], undefined, "an ordinary request carries no count");
  t.equal((await fetch("echo.test", { fields: { "X-Vcap-Request-Id": "passed on by an app" } })).status, 200);
});

t.test("the probe fails as soon as a drain begins", async (t) => {
  await configure({ drain_wait: "1h" });
  daemon.signal("SIGTERM");
  await eventually(async () => (await fetch("echo.test", PROBE)).status === 503, "the probe to fail");
  t.equal((await fetch("echo.test")).status, 200);
});

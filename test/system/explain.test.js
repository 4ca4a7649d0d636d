import { once } from "node:events";
import { get as httpGet } from "node:http";
import t from "tap";
import {
  closedPort,
  eventually,
  Program,
  request,
  ROUTER2G,
  spawnCommand,
  startApp,
  startDaemon,
  startRawBackend,
  switchingProtocols,
  formatHead,
  WEBSOCKET_OFFER,
} from "../../testkit/index.js";

const app = await startApp(t);
const sick = await startApp(t, { handler: ({ url }, response) => response.writeHead(url === "/" ? 200 : 503).end() });
const dead = closedPort(t);
const to = (uri, more) => ({ uri, targets: app.address, ...more });
const daemon = await startDaemon(t, {
  settings: {
    workers: 2,
    access_log: "off",
    log: { redact_query: "all" },
    backlog: 64,
    routes: [
      to("shop.test"),
      to("shop.test/api", { strip_prefix: true, request_body: "1KiB" }),
      to("shop.test/admin", { access: { allow: ["10.0.0.0/8"] } }),
      to("*.wild.test"),
      to("paths.test/v1"),
      { uri: "sick.test", targets: sick.address },
      { uri: "dead.test", targets: dead.address },
    ],
  },
  wrapper: process.platform === "linux" ? ["prlimit", "--nofile=2048"] : [],
});
const env = { ROUTER2G_STATE_DIR: daemon.stateDir };
const get = (host, target, more) => request(daemon.port, { host, target, ...more });
const failures = (filter) => daemon.control.call("failures", { filter });
const explain = (host, target = "/", more = {}) =>
  daemon.control.call("explain", {
    question: { scheme: "http", method: "GET", host, target, headers: [], from: "127.0.0.1", ...more },
  });

async function startTail(t, ...args) {
  const tail = spawnCommand(["tail", ...args], { env });
  t.teardown(() => tail.close());
  await tail.waitForOutput(/showing/);
  return tail;
}

t.test("the start warns of limits, each with its mend", async (t) => {
  const warnings = daemon.logs.map(({ msg }) => msg).join("\n");
  t.match(warnings, /the backlog is 64.*set backlog/);
  if (process.platform === "linux") t.match(warnings, /open files is 2048.*LimitNOFILE/);
});

t.test("explain says when nothing listens for the scheme", async (t) => {
  t.has((await explain("shop.test", "/", { scheme: "https" })).rules, [{ setting: "tls", stops: true }]);
});

t.test("explain foretells what a request gets", async (t) => {
  const cases = [
    ["SHOP.test:80", "/apiary", "shop.test", 200],
    ["shop.test", "/API/cart?x", "shop.test/api", 200],
    ["a.b.wild.test", "/", "*.wild.test", 200],
    ["shop.test", "/admin/users", "shop.test/admin", 403],
    ["shop.test", "/%61dmin", "shop.test/admin", 403],
    ["shop.test", "/api/../admin", null, 400],
    ["shop.test:x", "/", "shop.test", 400],
    ["wild.test", "/", null, 404],
    ["shop.test", "/api", "shop.test/api", 413, { "Content-Length": 2000 }],
    ["shop.test", "/", "shop.test", 400, { "Content-Length": "x" }],
    ["shop.test", "/", "shop.test", 508, { "Router2g-Hops": 16 }],
  ];
  for (const [host, target, route, status, fields = {}] of cases) {
    const headers = Object.entries(fields).map((field) => field.join(": "));
    const told = await explain(host, target, { headers });
    const real = await get(host, target, { fields });
    t.same([told.route, told.verdict.status ?? 200, real.status], [route, status, status], host + target);
    if (status === 200) t.equal(told.verdict.target, app.requests.at(-1).target);
  }
});

t.test("it names the rule that stops a request, or that would stop another client's", async (t) => {
  const setting = "access of shop.test/admin";
  t.match((await explain("shop.test", "/%61dmin")).rules, [{ setting, stops: true, does: /refuses 127.0.0.1/ }]);
  t.match(await explain("shop.test", "/admin", { from: "10.1.1.1" }), {
    verdict: { action: "forward" },
    rules: [{ setting, stops: false, does: /allow 10.0.0.0\/8/ }],
  });
});

t.test("a miss has its near misses, and the route that has gone", async (t) => {
  const { stdout, code } = await daemon.runProgram("explain", "https://shpo.test/x");
  t.equal(code, 0);
  t.match(stdout, /Result +refused with 404, unknown_route[^]*NEAR MISS.*\nshop.test +its host differs by one/);
  await daemon.addRoute("left.test", app);
  await daemon.removeRoute("left.test");
  t.match((await explain("left.test", "/x")).gone, [{ route: "left.test", time: Number }]);
  await daemon.addRoute("left.test", app);
  t.same((await explain("left.test", "/x")).gone, []);
});

t.test("a killed instance is failing though retries hide it, and serving once it answers", async (t) => {
  const victim = await startApp(t, { name: "victim" });
  await daemon.addRoute("pair.test", app, victim);
  const stateOf = async () => (await explain("pair.test")).endpoints.find(({ address }) => address === victim.address);
  await eventually(async () => (await get("pair.test")).body === "victim", "the instance to answer");
  await victim.close();
  const statuses = new Set();
  await eventually(async () => {
    statuses.add((await get("pair.test")).status);
    return (await stateOf()).state === "failing";
  }, "it to fail");
  t.same([...statuses], [200]);
  t.match(await stateOf(), { cause: "connect_failed", detail: "ECONNREFUSED", time: Number, rests_until: Number });
  t.match(await failures({ uri: "pair.test" }), [{ kind: "attempt", endpoint: victim.address, status: null }]);
  const { stdout } = await daemon.run("explain", "pair.test");
  t.match(stdout, /1 of 2 endpoints is failing[^]* failing .*connect_failed \(ECONNREFUSED\), \d+s ago/);

  await startApp(t, { name: "reborn", port: victim.port });
  await daemon.removeRoute("pair.test", app);
  t.equal((await get("pair.test")).body, "reborn");
  t.match(await stateOf(), { state: "serving", cause: "connect_failed" });
});

t.test("the history finds a failure by its id and by its time, after a flood of others", async (t) => {
  const id = (await get("sick.test", "/pay?card=secret")).fields.get("x-vcap-request-id");
  t.match((await explain("sick.test")).endpoints, [{ state: "failing", status: 503, failures: 1 }]);
  const wire = await daemon.connect();
  wire.write(formatHead("GET / HTTP/1.1", { Host: "flood.test" }).repeat(1000));
  for (let left = 1000; left > 0; left--) await wire.readMessage();
  wire.close();

  const [byId, bySince, none] = await Promise.all([
    daemon.run("tail", "--request-id", id, "--json"),
    daemon.run("tail", "--since", "5m"),
    daemon.run("tail", "sick.test", "--since", "1ms"),
  ]);
  t.has(JSON.parse(byId.stdout), { route: "sick.test", endpoint: sick.address, status: 503, path: "/pay" });
  t.match(bySince.stdout, /\n1 +sick.test +\S+ +the app answered 503/);
  t.match(none, { code: 0, stdout: /^$/, stderr: /no such failure/ });
  const flood = await failures({ uri: "flood.test" });
  t.equal(flood.length + flood.reduce((sum, event) => sum + (event.left_out ?? 0), 0), 1000, "all are counted");
});

t.test("a terminal gets columns, which name what is failing", { skip: process.platform !== "linux" }, async (t) => {
  await get("dead.test");
  const command = `"${process.execPath}" "${ROUTER2G}" status`;
  const { stdout } = await new Program("script", ["-qec", command, "/dev/null"], { env }).exited();
  t.match(stdout, /WORKER +CONNECTIONS[^]*IN TROUBLE[^]*dead.test +\S+ +failing +connect_failed/);
});

t.test("the JSON of status and routes names what is failing too", async (t) => {
  await get("dead.test");
  await failures({});
  const [status, routes] = await Promise.all(
    ["status", "routes"].map(async (command) => JSON.parse((await daemon.run(command, "--json")).stdout)),
  );
  const trouble = { state: "failing", cause: "connect_failed", detail: "ECONNREFUSED" };
  t.has(
    status.troubled.find(({ route }) => route === "dead.test"),
    { address: dead.address, ...trouble },
  );
  t.has(routes["dead.test"], [{ address: dead.address, source: "config", trouble }]);
  t.notOk("trouble" in routes["shop.test"][0]);
});

t.test("an app that hangs until its clients leave is failing, and one with long polls is not", async (t) => {
  const holds = ({ url }, response) => url === "/well" && response.end();
  const [hung, polled] = await Promise.all([startApp(t, { handler: holds }), startApp(t, { handler: holds })]);
  await Promise.all([daemon.addRoute("hung.test", hung), daemon.addRoute("polled.test", polled)]);
  const giveUp = (host, path) =>
    once(
      httpGet({ host: "127.0.0.1", port: daemon.port, path, headers: { host }, signal: AbortSignal.timeout(800) }),
      "error",
    );
  const stateOf = async (host) => (await explain(host)).endpoints[0];
  await eventually(async () => {
    await Promise.all([giveUp("polled.test", "/poll"), giveUp("hung.test", "/cart")]);
    return (await stateOf("hung.test")).state === "failing";
  }, "the hang to show");
  t.match(await stateOf("hung.test"), { cause: "not_answering", detail: /^\d+ clients left/, rests_until: null });
  t.match(await stateOf("polled.test"), { state: "serving" });
  await get("hung.test", "/well");
  t.match(await stateOf("hung.test"), { state: "serving" });
});

t.test("tails", async (t) => {
  const [shop, errors] = await Promise.all([startTail(t, "shop.test"), startTail(t, "--errors", "--json")]);

  await t.test("each shows what it asked for, with no escape of a client's", async (t) => {
    await get("dead.test", "/first");
    await get("shop.test", "/api/\xc2\x9b31m?token=secret");
    await shop.waitForOutput(/ms .* GET shop.test\/api\/\\u009b31m {2}client=/);
    await errors.waitForLog({ path: "/first", cause: "connect_failed", status: 502, phase: "connect" });
    t.notMatch(shop.stdout, /dead.test|secret/);
    t.equal(errors.logs.length, 1);
  });

  await t.test("a tunnel that is reset is a failure", async (t) => {
    const backend = await startRawBackend(t);
    await daemon.addRoute("ws.test", backend);
    const client = await daemon.connect();
    client.write(formatHead("GET / HTTP/1.1", { Host: "ws.test", ...WEBSOCKET_OFFER }));
    const peer = await backend.accept();
    peer.write(switchingProtocols(await peer.readHead()));
    await client.readHead();
    peer.reset();
    t.has(await errors.waitForLog({ kind: "tunnel" }), { route: "ws.test", cause: "backend_reset" });
    t.match(await failures({ uri: "ws.test" }), [{ kind: "tunnel" }]);
    client.close();
  });

  await t.test("new workers feed them", async (t) => {
    const from = daemon.logs.length;
    for (const { pid } of (await daemon.status()).workers) process.kill(pid, "SIGKILL");
    await daemon.waitForLog("replaced a worker", { from });
    await get("shop.test", "/again");
    t.ok(await shop.waitForOutput(/GET shop.test\/again/));
  });

  await t.test("they carry on under a new master", async (t) => {
    process.kill((await daemon.status()).master.pid, "SIGKILL");
    await shop.waitForOutput(/a new master/);
    t.ok(await eventually(async () => (await get("shop.test", "/later")) && shop.stdout.includes("/later"), "a line"));
  });

  await t.test("none holds up a stop, not even one that is frozen", async (t) => {
    errors.signal("SIGSTOP");
    t.equal((await daemon.stop()).code, 0);
    t.match(await shop.exited(), { code: 0, stderr: /the router has stopped/ });
  });
});

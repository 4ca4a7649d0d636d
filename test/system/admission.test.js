import { writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { eventually, request, startApp, startBus, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { routesOf, untilAnswers } from "../../testkit/operator.js";
import { reloadWith } from "../../testkit/reloading.js";

const REFUSED = "refused a forbidden address";
const RESOLVER = new URL("../../testkit/stand-in-resolver.js", import.meta.url);

const app = await startApp(t);
const fenced = await startApp(t, { host: "127.0.9.1", port: app.port, name: "fenced" });
const hostsFile = join(temporaryDirectory(), "hosts.json");
const hosts = { "in.test": [fenced.host], "both.test": [fenced.host, app.host], "self.test": ["127.0.0.1"] };
writeFileSync(hostsFile, JSON.stringify(hosts));

const bus = await startBus(t);
const settings = {
  nats: bus.url,
  bus: { heartbeat: "7s" },
  segments: { mode: "shared-and-segments", names: ["ours"] },
  forbidden_backends: ["127.0.9.0/24"],
  route_services: { secret: "secret", verify: false },
  routes: [`configured.test=${fenced.address}`],
};
const env = { NODE_OPTIONS: `--import=${RESOLVER}`, TEST_HOSTS_FILE: hostsFile };
const daemon = await startDaemon(t, { settings, env });
const get = (host) => request(daemon.port, { host, target: "/routes" });
const client = await bus.connect();

/** Returns the answer to a greeting, which comes once the router has read the message. */
async function send(subject, uri, fields) {
  client.publish(subject, JSON.stringify({ host: app.host, port: app.port, uris: [uri], ...fields }));
  const greeting = await client.request("router.greet", "", { timeout: 20_000 });
  await daemon.status();
  return greeting.json();
}
const register = (uri, fields) => send("router.register", uri, fields);

t.test("only messages for the router's isolation segments count", async (t) => {
  await register("theirs.test", { isolation_segment: "theirs" });
  const greeting = await register("ours.test", { isolation_segment: "ours" });
  t.equal(greeting.minimumRegisterIntervalInSeconds, 7);
  await send("router.unregister", "ours.test", { isolation_segment: "theirs" });
  t.strictSame(Object.keys(await routesOf(daemon)), ["ours.test"]);
  await send("router.unregister", "ours.test", { isolation_segment: "ours" });
  t.strictSame([await routesOf(daemon), (await daemon.status()).bad_bus_messages], [{}, 0]);
});

t.test("no source can register a forbidden address or the status port", async (t) => {
  t.match(await daemon.waitForLog(REFUSED), { route: "configured.test", cause: /forbidden_backends/ });
  const own = ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"];
  const cases = [
    ...[fenced.host, `::ffff:${fenced.host}`].map((host) => [{ host, port: app.port }, /in forbidden_backends/]),
    ...own.map((host) => [{ host, port: daemon.statusPort }, /own status port/]),
  ];
  for (const [target, cause] of cases) {
    const from = daemon.logs.length;
    await register("a.test", target);
    t.match(await daemon.waitForLog("dropped a bad bus message", { from }), { cause });
  }
  cases.push([{ host: "in.test", port: app.port }, /in\.test is 127\.0\.9\.1, which is in forbidden_backends/]);
  cases.push([{ host: "self.test", port: daemon.statusPort }, /own status port/]);
  for (const [target, message] of cases) {
    await t.rejects(daemon.addRoute("a.test", target), { message, status: 2 });
    await t.rejects(daemon.control.call("register", { announcement: { ...target, uris: ["a.test"] } }), { message });
  }
  t.strictSame(await routesOf(daemon), {});
});

t.test("a name is no way round", async (t) => {
  await register("in.app.test", { host: "in.test" });
  await register("both.app.test", { host: "both.test" });
  t.equal((await untilAnswers(daemon, "both.app.test", 200)).body, app.name);
  t.equal((await get("in.app.test")).status, 502);

  await register("status.app.test", { host: "self.test", port: daemon.statusPort });
  await daemon.waitForLog({ msg: REFUSED, route: "status.app.test" });
  await register("self.app.test", { host: "self.test" });
  await untilAnswers(daemon, "self.app.test", 200);
  await register("status.app.test", { host: "self.test", port: daemon.statusPort });
  t.equal((await get("status.app.test")).status, 404);
  t.equal((await get("self.app.test")).status, 200, "the name's other ports still serve");
});

t.test("a route whose service is forbidden fails, and reaches neither the service nor the app", async (t) => {
  let connections = 0;
  fenced.server.on("connection", () => connections++);
  const served = app.requests.length;
  for (const host of [fenced.host, "in.test"]) {
    const url = `https://${host}:${fenced.port}/`;
    await register("served.test", { route_service_url: url });
    t.equal((await get("served.test")).status, 502);
    t.equal((await routesOf(daemon))["served.test"][0].route_service_url, url);
  }
  t.strictSame([connections, app.requests.length], [0, served]);
});

t.test("a reload applies the list to what is registered", async (t) => {
  const bodies = (...uris) => Promise.all(uris.map(async (uri) => (await get(uri)).body));
  const statuses = (...uris) => Promise.all(uris.map(async (uri) => (await get(uri)).status));
  await reloadWith(daemon, { ...settings, forbidden_backends: [] });
  await daemon.addRoute("added.test", fenced);
  await register("bus.test", { host: fenced.host });
  const uris = ["configured.test", "added.test", "in.app.test", "bus.test"];
  t.strictSame(await bodies(...uris), Array(4).fill(fenced.name));

  await reloadWith(daemon, settings);
  t.strictSame(await statuses(...uris), [404, 404, 502, 404]);
  await reloadWith(daemon, { ...settings, forbidden_backends: [] });
  await eventually(async () => (await get("added.test")).status === 200, "the added route to return");
  t.strictSame(await statuses(...uris), [200, 200, 200, 404]);
});

import { inflateSync } from "node:zlib";
import t from "tap";
import {
  closedPort,
  eventually,
  formatHead,
  request,
  startApp,
  startBus,
  startDaemon,
  startRawBackend,
  switchingProtocols,
} from "../../testkit/index.js";
import { reloadWith } from "../../testkit/reloading.js";

const IDENTITY = {
  type: "Router",
  uuid: /^\d+-[\da-f-]{36}$/,
  start: /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [+-]\d{4}$/,
  uptime: /^0d:0h:\dm:\d+s$/,
};
const app = await startApp(t);
const dead = closedPort(t);

/** A router with three routes on two addresses, which has served three 200s, a 502 and two 404s. */
async function startPlatform(t, settings) {
  const bus = await startBus(t);
  const client = await bus.connect();
  const heard = { "vcap.component.announce": [], "router.active_apps": [] };
  for (const [subject, list] of Object.entries(heard))
    client.subscribe(subject, { callback: (_, one) => list.push(one) });
  await client.flush();
  const daemon = await startDaemon(t, { settings, args: ["--nats", bus.url] });
  const tags = { component: "web", framework: "node" };
  await bus.publish("router.register", { host: app.host, port: app.port, uris: ["a.test", "b.test"], app: 42, tags });
  await bus.publish("router.register", { host: dead.host, port: dead.port, uris: ["dead.test"], app: "gone" });
  await eventually(async () => (await daemon.status()).routes === 3, "the routes");
  for (const host of ["a", "a", "b", "dead", "x", "y"]) await request(daemon.port, { host: `${host}.test` });

  const discover = async () => (await client.request("vcap.component.discover", "", { timeout: 20_000 })).json();
  async function collect() {
    const { host, credentials } = await discover();
    t.equal(host, `127.0.0.1:${daemon.statusPort}`);
    const fields = { Authorization: `Basic ${btoa(credentials.join(":"))}` };
    return JSON.parse((await request(daemon.statusPort, { target: "/varz", fields })).body);
  }
  return { daemon, heard, discover, collect };
}

t.jobs = 2;

t.test("as gorouter", async (t) => {
  const settings = { workers: 2, component: { index: 3, active_apps_interval: "100ms" }, log: { format: "gorouter" } };
  const { daemon, heard, collect } = await startPlatform(t, settings);

  const varz = await collect();
  t.match(varz, { ...IDENTITY, index: 3, credentials: ["", ""], rate: [Number, Number, Number] });
  t.has(varz, { requests: 4, responses_2xx: 3, responses_4xx: 0, responses_5xx: 1, bad_requests: 2, bad_gateways: 1 });
  t.has(varz, { urls: 3, droplets: 2, tags: { component: { web: { requests: 3, responses_2xx: 3 } } } });
  t.strictSame(Object.keys(varz.tags), ["component"]);
  t.strictSame(varz.top10_app_requests, [
    { application_id: "42", rps: 0, rpm: 3 },
    { application_id: "gone", rps: 0, rpm: 1 },
  ]);
  t.ok(varz.latency[50] > 0 && varz.latency[50] <= varz.latency[99] && varz.latency[99] < 60, "latency in seconds");
  t.ok(varz.mem > 40_000 && varz.mem < 4e6 && varz.cpu >= 0 && varz.num_cores >= 1, "usage");
  t.ok(varz.log_counts.info >= 2 && varz.ms_since_last_registry_update < 60_000);

  const active = () => new Set(heard["router.active_apps"].flatMap(({ data }) => JSON.parse(inflateSync(data))));
  await eventually(() => active().size === 2, "router.active_apps");
  t.strictSame([...active()].sort(), ["42", "gone"]);
  t.match(heard["vcap.component.announce"][0].json(), { uuid: varz.uuid, host: varz.host, requests: Number });

  await daemon.waitForOutput(
    /^b\.test - \[\S+Z\] "GET \/ HTTP\/1.1" 200 0 \d+ .* x_forwarded_for:"127.0.0.1" .* app_id:"42" .*routererror:"-"$/m,
  );
  await daemon.waitForOutput(/^x\.test - .* 404 .* x_cf_routererror:"unknown_route"$/m);

  await t.test("a WebSocket that outlives a change of format gets its line in the new one", async (t) => {
    const backend = await startRawBackend(t);
    await daemon.addRoute("ws.test", backend);
    const wire = await daemon.connect();
    const key = "dGhlIHNhbXBsZSBub25jZQ==";
    const upgrade = { Connection: "Upgrade", Upgrade: "websocket", "Sec-WebSocket-Key": key, "User-Agent": "chat" };
    wire.write(formatHead("GET /room HTTP/1.1", { Host: "ws.test", ...upgrade }));
    const peer = await backend.accept();
    peer.write(switchingProtocols(await peer.readHead()));
    await wire.readHead();
    await reloadWith(daemon, { ...settings, log: { format: "2012" } });
    wire.close();
    peer.close();
    await daemon.waitForOutput(/^ws\.test - \[.*\] "GET \/room HTTP\/1.1" 101 \d+ "-" "chat" 127.0.0.1 .* app_id:0$/m);
    t.equal(daemon.stdout.match(/^ws\.test/gm).length, 1);
  });
});

t.test("as the 2012 router", async (t) => {
  const { daemon, heard, discover, collect } = await startPlatform(t, {
    component: { varz: "2012", expose_all_apps: true },
    status: { user: "ops", password: "s3cret", announce_password: true },
    request_headers: { set: { "X-Origin-Verify": "s3cret" } },
    route_services: { secret: "s3cret" },
  });
  const { credentials, ...varz } = await collect();
  t.strictSame(credentials, ["ops", "s3cret"]);
  t.match(varz, { ...IDENTITY, requests_per_sec: Number, config: { status: { user: "ops" } } });
  t.has(varz, { requests: 6, responses_2xx: 3, responses_5xx: 1, bad_requests: 2, urls: 3, droplets: 3 });
  t.has(varz, { latency: { samples: 4 }, tags: { framework: { node: { requests: 3, latency: { samples: 3 } } } } });
  t.notMatch(JSON.stringify(varz) + daemon.stdout + daemon.stderr, /s3cret/);

  const wire = await daemon.connect();
  wire.end(formatHead("GET / HTTP/1.1", { Host: "b.test" }).repeat(40));
  await wire.readToEnd();
  const busy = await collect();
  t.match(busy.top10_app_requests[0], { url: "b.test", rps: Number });
  t.strictSame(busy.top_app_requests, busy.top10_app_requests);

  t.strictSame(Object.keys(await discover()), ["type", "index", "uuid", "host", "credentials", "start", "uptime"]);
  t.match(
    heard["vcap.component.announce"].map((message) => message.json()),
    [{ uuid: varz.uuid, credentials }],
  );
  t.strictSame([heard["vcap.component.announce"].length, heard["router.active_apps"]], [1, []]);
});

t.test("the status password stays off the bus until it is asked for", async (t) => {
  const status = { user: "ops", password: "s3cret" };
  const { daemon, heard, discover } = await startPlatform(t, { status });
  const [announcement] = await eventually(
    () => heard["vcap.component.announce"].length > 0 && heard["vcap.component.announce"],
    "the announcement",
  );
  const fields = { Authorization: `Basic ${btoa("ops:s3cret")}` };
  const varz = JSON.parse((await request(daemon.statusPort, { target: "/varz", fields })).body);
  for (const told of [announcement.json(), await discover(), varz]) {
    t.match(told, { ...IDENTITY, host: `127.0.0.1:${daemon.statusPort}`, requests: Number });
    t.strictSame(told.credentials, ["", ""]);
    t.notMatch(JSON.stringify(told), /s3cret/);
  }
  await reloadWith(daemon, { status: { ...status, announce_password: true } });
  t.strictSame((await discover()).credentials, ["ops", "s3cret"]);
});

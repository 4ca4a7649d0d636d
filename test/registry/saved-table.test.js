import { appendFileSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Table } from "#lib/registry/table";
import { readAnnouncement, readWithdrawal } from "#lib/registry/announcement";
import { writeEntry } from "#lib/registry/store/journal-lines";
import { Registry } from "#lib/registry/registry";
import { RouteTable } from "#lib/routing/route-table";
import { temporaryDirectory } from "../../testkit/files.js";
import { eventually } from "../../testkit/waiting.js";
import { recordingLog } from "../processes/master/recording-log.js";

const MINUTE = 60_000;
const HEADER = '{"format":"router2g-table","version":1}\n';

/** As each release wrote them. Never change one. */
const RELEASED = {
  "table.jsonl": `${HEADER}{"op":"confirmed","source":"bus","at":${Date.now()}}
{"op":"put","source":"bus","message":{"host":"10.0.0.5","port":61001,"uris":["a.test","b.test"],"tags":{}}}
{"op":"options","uri":"a.test","balancing":"least-connection"}

{"op":"put","source":"lease","message":{"host":"10.0.0.6","port":1,"uris":["lease.test"],"tags":{}}}
{"op":"remove","source":"bus","message":{"host":"10.0.0.5","port":61001,"uris":["b.test"]}}
`,
  "routes.json 1": '{"format":"router2g-routes","version":1,"routes":[{"uri":"a.test","host":"::1","port":1}]}',
  "routes.json 2":
    '{"format":"router2g-routes","version":2,"routes":[{"uri":"a.test","host":"::1","port":1,"tls":true,"server_name":"b","protocol":"http2"}]}',
  "routes.json 3": '{"format":"router2g-routes","version":3,"routes":[{"uri":"a.test","host":"unix:/a","port":0}]}',
};

const message = (uri, fields) => ({ host: "10.0.0.1", port: 80, uris: [uri], ...fields });
const journalOf = (stateDir) => join(stateDir, "table.jsonl");

function make(stateDir, settings) {
  const log = recordingLog();
  const changes = [];
  const all = { ...DEFAULT_SETTINGS, nats: ["nats://bus.test"], stateDir, ...settings };
  const table = new Table(all, log, (batch) => changes.push(...batch));
  const { registry } = table;
  const register = (uri, fields, source = "bus") =>
    registry.register(source, readAnnouncement(message(uri, fields), 1), performance.now());
  const unregister = (uri, fields) => registry.unregister("bus", readWithdrawal(message(uri, fields), 1));
  return { table, registry, log, changes, register, unregister, routes: () => [...registry.routes.keys()].sort() };
}

async function start(stateDir, settings, resume = false) {
  const master = make(stateDir, settings);
  await master.table.load(resume);
  return master;
}

/** The state directory of a router that last heard the bus `age` ago. */
async function saved(age, fill = ({ register }) => register("a.test")) {
  const stateDir = temporaryDirectory();
  const master = await start(stateDir);
  master.registry.confirm("bus", Date.now() - age);
  fill(master);
  await master.table.release();
  return stateDir;
}

t.test("every released format opens", async (t) => {
  for (const [name, text] of Object.entries(RELEASED)) {
    const stateDir = temporaryDirectory();
    writeFileSync(join(stateDir, /^[\w.]+/.exec(name)[0]), text);
    const { routes, log } = await start(stateDir);
    t.strictSame([routes(), log.lines], [["a.test"], []], name);
  }
});

t.test("only a heartbeat makes a saved route younger", async (t) => {
  const stateDir = await saved(10 * MINUTE, ({ register }) => ["alive.test", "dead.test"].forEach((u) => register(u)));
  await start(stateDir);
  const { registry, register, table } = await start(stateDir);
  t.match(table.restoration, { restored: 2, stale: 0 });
  registry.confirm("bus", Date.now());
  register("alive.test");
  table.flush();
  const { size } = statSync(journalOf(stateDir));
  register("alive.test");
  table.flush();
  t.equal(statSync(journalOf(stateDir)).size, size, "later heartbeats write nothing");

  const heir = make(stateDir);
  await heir.table.follow();
  await heir.table.takeOver();
  t.equal((await start(stateDir, { savedRoutesTtl: 1 }, true)).routes().length, 2, "a replacement drops none");
  const last = await start(stateDir, { savedRoutesTtl: 9 * MINUTE });
  t.strictSame([last.routes(), last.table.restoration.stale], [["alive.test"], 1]);
});

t.test("a clock that went back leaves no route trusted", async (t) => {
  t.match((await start(await saved(-MINUTE))).table.restoration, { restored: 0, stale: 1, isClockBehind: true });
  const stateDir = await saved(MINUTE);
  const later = new Date(Date.now() + 5 * MINUTE);
  utimesSync(journalOf(stateDir), later, later);
  t.match((await start(stateDir)).table.restoration, { restored: 0, isClockBehind: true });
  t.match((await start(await saved(-1000))).table.restoration, { restored: 1 }, "a small step is borne");
});

t.test("a start serves only what its own settings would have let in", async (t) => {
  const fill = ({ register }) => {
    register("shared.test");
    register("segment.test", { host: "10.0.1.1", isolation_segment: "s" });
    register("lease.test", {}, "lease");
  };
  for (const [settings, routes] of [
    [{}, ["lease.test", "segment.test", "shared.test"]],
    [{ nats: [] }, ["lease.test"]],
    [{ savedRoutesTtl: 0 }, []],
    [{ segments: { mode: "segments", names: ["s"] } }, ["lease.test", "segment.test"]],
    [{ forbiddenBackends: ["10.0.0.0/24"] }, ["segment.test"]],
    [{ bus: { ...DEFAULT_SETTINGS.bus, expireWhileDown: true } }, ["lease.test"]],
  ]) {
    const stateDir = await saved(5 * MINUTE, fill);
    t.strictSame((await start(stateDir, settings)).routes(), routes);
    t.strictSame((await start(stateDir, {}, true)).routes(), routes, "and the disk agrees");
  }
});

t.test("a restored TLS endpoint expires unless it is heard from", async (t) => {
  const fill = ({ register }) => ["alive.test", "dead.test"].forEach((uri) => register(uri, { tls_port: 443 }));
  const { registry, register, routes } = await start(await saved(0, fill));
  register("alive.test", { tls_port: 443 });
  registry.expire("bus", performance.now() + DEFAULT_SETTINGS.routeTtl);
  t.strictSame(routes(), ["alive.test"]);
});

t.test("a torn line or an unfinished rewrite loses nothing else, and a damaged line is kept", async (t) => {
  const stateDir = await saved(0);
  appendFileSync(journalOf(stateDir), '{"op":"put","source":"bus","message":{"app":"é');
  writeFileSync(`${journalOf(stateDir)}.new`, HEADER);
  for (let starts = 0; starts < 2; starts++) {
    const { routes, log } = await start(stateDir);
    t.strictSame([routes(), log.lines], [["a.test"], []]);
  }
  appendFileSync(journalOf(stateDir), "\0\0\0\n");
  const text = readFileSync(journalOf(stateDir), "utf8");
  const { routes, log } = await start(stateDir);
  t.match([routes(), log.lines], [["a.test"], [{ level: "warn", lines: 1 }]]);
  t.equal(readFileSync(log.lines[0].moved_to, "utf8"), text);
  t.strictSame((await start(stateDir)).log.lines, []);
});

t.test("a successor ends with every change, however the two masters interleave", async (t) => {
  let seed = 7;
  const below = (limit) => (seed = (seed * 48_271) % 2_147_483_647) % limit;
  const pick = (...choices) => choices[below(choices.length)];
  const contents = (registry) => [...registry.journalEntries()].map(writeEntry).sort();
  for (let run = 0; run < 60; run++) {
    const messages = Array.from({ length: 24 }, () => {
      const body = message(pick("a.test", "b.test"), {
        port: pick(1, 2),
        app: pick("x", "y"),
        route_service_url: pick(undefined, "https://10.0.0.9/"),
      });
      return pick(true, true, false)
        ? (registry) => registry.register("bus", readAnnouncement(body, 1), 0)
        : (registry) => registry.unregister("bus", readWithdrawal(body, 1));
    });
    const deliver = (registry, from, to) => messages.slice(from, to).forEach((send) => send(registry));
    const [read, subscribed] = [below(8), 8 + below(8)];
    const [released, tookOver] = [subscribed + below(8), subscribed + below(8)];
    const stateDir = temporaryDirectory();
    const [old, heir] = [await start(stateDir), make(stateDir)];
    deliver(old.registry, 0, read);
    old.table.flush();
    await heir.table.follow();
    deliver(old.registry, read, released);
    deliver(heir.registry, subscribed, tookOver);
    await old.table.release();
    await heir.table.takeOver();
    deliver(heir.registry, tookOver, Math.max(released, tookOver));
    await heir.table.release();

    const truth = new Registry(1, { change() {}, record() {}, name() {} });
    deliver(truth, 0, Math.max(released, tookOver));
    const onDisk = (await start(stateDir, {}, true)).registry;
    t.strictSame([contents(heir.registry), contents(onDisk)], [contents(truth), contents(truth)], `run ${run}`);
  }
});

t.test("a successor keeps no heartbeat, but one outranks what the old master did before it", async (t) => {
  const stateDir = temporaryDirectory();
  const [old, heir] = [await start(stateDir), make(stateDir)];
  for (const uri of ["calm.test", "lost.test", "gone.test", "balanced.test"]) old.register(uri);
  old.table.flush();
  await heir.table.follow();
  for (const uri of ["lost.test", "gone.test"]) old.unregister(uri);
  old.register("balanced.test", { options: { loadbalancing: "least-connection" } });
  await old.table.noteHeartbeatAges("bus");
  await old.table.release();
  for (const uri of ["calm.test", "lost.test", "balanced.test"]) heir.register(uri);
  const before = readFileSync(journalOf(stateDir), "utf8");
  await heir.table.takeOver();
  t.strictSame(heir.routes(), ["balanced.test", "calm.test", "lost.test"]);
  t.equal(heir.registry.routes.get("balanced.test").options.balancing, "least-connection");
  const added = readFileSync(journalOf(stateDir), "utf8").replace(before, "");
  t.match(JSON.parse(added), { op: "put", message: { uris: ["lost.test"] } }, "the journal gains one line");
});

t.test("before an upgrade, a long journal is written anew only if something has been done to it", async (t) => {
  const stateDir = temporaryDirectory();
  const file = journalOf(stateDir);
  const line = (_, index) => JSON.stringify({ op: "put", source: "bus", message: message(`${index}.test`) }) + "\n";
  writeFileSync(file, HEADER + Array.from({ length: 10_001 }, line).join(""));
  const { table, register } = await start(stateDir, {}, true);
  const isRewritten = async () => {
    const { ino } = statSync(file);
    await table.save();
    return statSync(file).ino !== ino;
  };
  register("new.test");
  t.equal(await isRewritten(), false);
  writeFileSync(file, readFileSync(file, "utf8").replace("new.test", "odd.test"));
  t.equal(await isRewritten(), true);
  t.ok(readFileSync(file, "utf8").includes("new.test"));
  t.equal(await isRewritten(), false);
  appendFileSync(file, line(null, "added"));
  t.equal(await isRewritten(), true);
});

t.test("what a successor publishes as it reads makes the same table as its snapshot", async (t) => {
  const stateDir = await saved(0, ({ register, unregister, registry }) => {
    register("expired.test", {}, "lease");
    registry.expire("lease", Infinity);
    for (const uri of ["kept.test", "gone.test", "back.test"])
      register(uri, { options: { loadbalancing: "least-connection" } });
    for (const uri of ["gone.test", "back.test"]) unregister(uri);
    register("back.test", { port: 81, route_service_url: "https://10.0.0.9/" });
    register("forbidden.test", { host: "10.9.9.9" });
  });
  const heir = make(stateDir, { forbiddenBackends: ["10.9.9.9/32"] });
  await heir.table.follow();
  function routesAfter(changes) {
    const table = new RouteTable();
    for (const change of changes) table.apply(change);
    return ["kept", "back", "expired", "gone", "forbidden"].map((name) => {
      const route = table.match(`${name}.test`, "/");
      return (
        route && [route.state, route.endpoints.map(({ spec }) => spec.port), route.assigned.balancing, !!route.service]
      );
    });
  }
  const published = routesAfter(heir.changes);
  t.strictSame(published, routesAfter([...heir.table.snapshot()].flat()));
  t.strictSame(published, [
    ["serving", [80], "least-connection", false],
    ["serving", [81], undefined, true],
    ["reserved", [], undefined, false],
    null,
    null,
  ]);
});

t.test("a successor follows a rewrite, takes added and empty routes, and alone writes", async (t) => {
  const stateDir = temporaryDirectory();
  const settings = { emptyRouteTime: MINUTE };
  const [old, heir] = [await start(stateDir, settings), make(stateDir, settings)];
  for (const uri of ["kept.test", "gone.test", "empty.test"]) old.register(uri);
  old.unregister("empty.test");
  const declaration = () => ({ entry: { targets: "[::1]:1" }, state: {} });
  await old.table.declared.update("removed.test", declaration);
  old.table.flush();
  const before = readFileSync(journalOf(stateDir), "utf8");
  await heir.table.follow();
  heir.changes.length = 0;
  heir.register("heard.test");
  heir.table.flush();
  t.equal(readFileSync(journalOf(stateDir), "utf8"), before);
  await t.rejects(heir.table.declared.update("late.test", declaration), /being upgraded/);

  const { ino } = statSync(journalOf(stateDir));
  for (let app = 0; app < 11_000; app++) old.register("busy.test", { app });
  await eventually(() => statSync(journalOf(stateDir)).ino !== ino, "the rewrite");
  old.unregister("gone.test");
  await old.table.declared.update("removed.test", () => null);
  await old.table.declared.update("added.test", declaration);
  await old.table.release();
  await t.rejects(old.table.declared.update("late.test", declaration), /being upgraded/);
  await heir.table.takeOver();
  old.register("late.test");
  old.table.flush();

  const routes = ["added.test", "busy.test", "heard.test", "kept.test"];
  t.strictSame([heir.routes(), (await start(stateDir, {}, true)).routes()], [routes, routes]);
  const empty = [...heir.table.snapshot()].flat().filter(({ state }) => state === "empty");
  t.strictSame(empty.map(({ route }) => route).sort(), ["empty.test", "gone.test", "removed.test"]);
  t.notOk(
    heir.changes.some((change) => change.routes?.includes("kept.test")),
    "workers hear only of what differs",
  );
});

t.test("an upgrade gives no silent endpoint a new TTL, unless the bus was down", async (t) => {
  async function upgraded(heardBus) {
    const stateDir = temporaryDirectory();
    const [old, heir] = [await start(stateDir), make(stateDir)];
    const longAgo = performance.now() - DEFAULT_SETTINGS.routeTtl + MINUTE / 2;
    for (const [uri, source] of Object.entries({ "back.test": "bus", "dead.test": "bus", "lease.test": "lease" })) {
      old.registry.register(source, readAnnouncement(message(uri), 1), longAgo);
    }
    old.register("alive.test");
    old.table.flush();
    await heir.table.follow();
    heir.register("dead.test", { port: 81 });
    if (heardBus) await old.table.noteHeartbeatAges("bus");
    await old.table.release();
    heir.register("back.test");
    await heir.table.takeOver();
    heir.table.startLeaseClocks();
    const expire = (ahead) => ["bus", "lease"].map((source) => heir.registry.expire(source, performance.now() + ahead));
    t.strictSame(expire(0), [0, 0]);
    return [expire(MINUTE), heir.routes()];
  }
  const routes = ["alive.test", "back.test", "dead.test"];
  t.strictSame(await upgraded(true), [[1, 1], routes]);
  t.strictSame(await upgraded(false), [[0, 1], routes]);
});

t.test("listeners hear of an unregister that leaves the address off the route, and of no expiry", async (t) => {
  const { table, registry, register, unregister } = await start(temporaryDirectory());
  const heard = [];
  table.unregisterListeners.push((route, _address, _source, drainOver) => heard.push([route, drainOver]));
  register("held.test", {}, "lease");
  const drains = { "held.test": 1, "a.test": undefined, "b.test": 0, "c.test": 1e12, "d.test": -1, "e.test": "soon" };
  for (const [uri, drain_over_ms] of Object.entries(drains)) {
    register(uri);
    unregister(uri, { drain_over_ms });
  }
  registry.expire("lease", Infinity);
  t.strictSame(
    heard,
    Object.entries({ "a.test": undefined, "b.test": 0, "c.test": 3_600_000, "d.test": undefined, "e.test": undefined }),
  );
});

import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { readlinkSync, rmdirSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Table } from "#lib/registry/table";
import { readAnnouncement, staticAnnouncement } from "#lib/registry/announcement";
import { EmptyRoutes } from "#lib/registry/empty-routes";
import { withLegacyChanges } from "#lib/registry/legacy-changes";
import { RouteMap } from "#lib/registry/route-map";
import { temporaryDirectory } from "../../testkit/files.js";
import { eventually } from "../../testkit/waiting.js";
import { recordingLog } from "../processes/master/recording-log.js";

async function open(stateDir, resume, settings) {
  const log = recordingLog();
  const batches = [];
  const table = new Table({ ...DEFAULT_SETTINGS, stateDir, ...settings }, log, (batch) => batches.push(batch));
  await table.load(resume);
  const register = (uri, fields) =>
    table.registry.register("bus", readAnnouncement({ host: "10.0.0.1", port: 80, uris: [uri], ...fields }, 1), 0);
  return { table, log, batches, register, routes: () => [...table.registry.routes.keys()] };
}

t.test("a replacement takes over the journal, torn line and all; a fresh start with no bus does not", async (t) => {
  const stateDir = temporaryDirectory();
  const first = await open(stateDir, false);
  for (const uri of ["a.test", "gone.test"]) first.register(uri);
  first.table.registry.unregister("bus", { routes: ["gone.test"], address: "10.0.0.1:80" });
  first.table.flush();
  appendFileSync(join(stateDir, "table.jsonl"), '{"op":"of-a-later-release"}\n{"op":"put","source":"bus","mess');

  const second = await open(stateDir, true);
  t.strictSame([second.routes(), second.log.lines], [["a.test"], []]);
  second.register("b.test");
  second.table.flush();
  t.strictSame((await open(stateDir, true)).routes(), ["a.test", "b.test"]);
  t.strictSame((await open(stateDir, false)).routes(), []);
  t.strictSame((await open(stateDir, true)).routes(), []);
});

t.test("a message is journalled faithfully, however it was laid out", async (t) => {
  const stateDir = temporaryDirectory();
  const { table } = await open(stateDir, false);
  for (const [index, indent] of [0, 2].entries()) {
    const message = { host: "10.0.0.1", port: 80, uris: [`${index}.test`], tags: { note: "é\n\u2028" } };
    const original = Buffer.from(JSON.stringify(message, null, indent));
    table.registry.register("bus", readAnnouncement(message, 1), 0, original);
  }
  table.flush();
  const heir = await open(stateDir, true);
  t.equal(heir.routes().length, 2);
  t.strictSame([...heir.table.registry.journalEntries()], [...table.registry.journalEntries()]);
});

t.test("a journal that has outgrown the table is rewritten, losing nothing that came meanwhile", async (t) => {
  const stateDir = temporaryDirectory();
  const { table, register, batches } = await open(stateDir, false);
  for (let i = 0; i < 11_000; i++) register("a.test", { app: i });
  table.flush();
  t.equal(Math.max(...batches.map((batch) => batch.length)), 100, "workers get it in bounded messages");
  register("b.test");
  table.flush();
  await eventually(() => statSync(join(stateDir, "table.jsonl")).size < 1000, "the rewrite");
  register("c.test");
  table.flush();
  const heir = await open(stateDir, true);
  t.strictSame([...heir.table.snapshot()], [...table.snapshot()]);
  t.equal(heir.routes().length, 3);
});

t.test("a disk that refuses the journal stops nothing, and gets the table when it relents", async (t) => {
  const stateDir = temporaryDirectory();
  mkdirSync(join(stateDir, "table.jsonl.new"));
  const { table, register, batches, log } = await open(stateDir, false);
  register("a.test");
  table.flush();
  t.equal(batches.length, 1);
  t.match(log.lines, [{ level: "warn", cause: "EISDIR" }]);
  rmdirSync(join(stateDir, "table.jsonl.new"));
  await eventually(() => log.lines.length === 2, "the next try");
  t.strictSame((await open(stateDir, true)).routes(), ["a.test"]);
});

t.test("a journal that has been removed is written again", async (t) => {
  const stateDir = temporaryDirectory();
  const journal = join(stateDir, "table.jsonl");
  const { table, register } = await open(stateDir, false);
  register("a.test");
  table.flush();
  rmSync(journal);
  register("b.test");
  await eventually(() => existsSync(journal), "the journal");
  t.strictSame((await open(stateDir, true)).routes(), ["a.test", "b.test"]);
});

t.test("added routes come back, and a failed save changes nothing", async (t) => {
  const stateDir = temporaryDirectory();
  const { table } = await open(stateDir, false);
  await table.declared.update("a.test/x", () => ({ entry: { targets: "[::1]:1" }, state: {} }));
  mkdirSync(join(stateDir, "routes.json.new"));
  await t.rejects(
    table.declared.update("a.test/x", () => null),
    /cannot write .*routes\.json: EISDIR\nNothing was changed/,
  );
  t.equal(table.declared.all().length, 1);
  t.strictSame((await open(stateDir, false)).routes(), ["a.test/x"]);
});

t.test("every kind of target in a released routes.json opens, and is read back from the new format", async (t) => {
  const stateDir = temporaryDirectory();
  const file = join(stateDir, "routes.json");
  const kinds = [
    { protocol: "http2" },
    { tls: true },
    { tls: true, server_name: "b" },
    { host: "::ffff:1.2.3.4" },
    { host: "unix:/A", port: 0 },
    { host: "unix:/a,b", port: 0, protocol: "http2" },
  ].map((kind, at) => ({ host: "::1", port: 1 + at, ...kind }));
  const routes = [
    ...["a.test", "*", "*/api", "a.test/x//"].flatMap((uri) => kinds.map((kind) => ({ uri, ...kind }))),
    ...kinds.map((kind, at) => ({ uri: `${at}.test`, ...kind })),
  ];
  const text = JSON.stringify({ format: "router2g-routes", version: 3, routes });
  writeFileSync(file, text);
  const wanted = routes.map((row) => staticAnnouncement(row.uri, { ...row, serverName: row.server_name }));
  async function opened() {
    const { table, log } = await open(stateDir, false);
    const found = wanted.map(({ routes, registration }) =>
      table.registry.routes.get(routes[0])?.find(registration.address, "added"),
    );
    t.strictSame(
      found.map((one) => one?.registration.endpoint),
      wanted.map(({ registration }) => registration.endpoint),
    );
    t.strictSame(log.lines, []);
    return table;
  }
  const table = await opened();
  await table.save();
  t.equal(readFileSync(file, "utf8"), text, "the last release can still read it");
  await table.declared.update("a.test", ({ entry, state }) => ({ entry: { ...entry, strip_prefix: true }, state }));
  t.equal(JSON.parse(readFileSync(file, "utf8")).version, 4);
  await opened();
});

t.test("the configuration's routes are replaced with no gap, and leave the bus's alone", async (t) => {
  const { table, register, batches } = await open(temporaryDirectory(), false);
  const route = (uri, port, balancing) => ({ uri, targets: [{ host: "10.0.0.1", port }], balancing });
  table.staticRoutes.configure([
    route("moved.test", 1),
    route("same.test", 1),
    route("shared.test", 80, "least-connection"),
  ]);
  register("shared.test");
  table.flush();
  table.staticRoutes.configure([route("moved.test", 2), route("same.test", 1)]);
  table.flush();
  t.strictSame(batches.at(-1), [
    { op: "put", routes: ["moved.test"], endpoint: { host: "10.0.0.1", port: 2 } },
    { op: "remove", routes: ["moved.test"], address: "10.0.0.1:1" },
    { op: "entries", uri: "shared.test", entries: [] },
    { op: "options", route: "shared.test", options: {} },
  ]);
});

t.test("no batch leaves a worker with a route that lacks its rules or its service", async (t) => {
  const { table, batches } = await open(temporaryDirectory(), false);
  const rules = { access: { allow: ["10.0.0.0/8"], deny: [] } };
  const targets = [1, 2].map((port) => ({ host: "10.0.0.1", port }));
  const routes = Array.from({ length: 700 }, (_, i) => ({ uri: `${i}.ruled.test`, targets, rules }));
  table.staticRoutes.configure(routes);
  const uris = routes.map((_, i) => `${i}.served.test`);
  const message = { ...targets[0], uris, route_service_url: "https://10.0.0.2/" };
  table.registry.register("bus", readAnnouncement(message, Infinity), 0);
  table.flush();
  for (const stream of [batches, [...table.snapshot()]]) {
    const guarded = new Set();
    const bare = stream.flatMap((batch) => {
      for (const { route, options } of batch) if (options?.rules ?? options?.routeServiceUrl) guarded.add(route);
      return batch.flatMap(({ routes = [] }) => routes.filter((route) => !guarded.has(route)));
    });
    t.strictSame([bare, guarded.size, stream.length > 2], [[], 1400, true]);
  }
  table.staticRoutes.configure([{ ...routes[0], rules: { stripPrefix: true } }, ...structuredClone(routes.slice(1))]);
  table.flush();
  t.strictSame(batches.at(-1).slice(1), [
    { op: "options", route: "0.ruled.test", options: { rules: { stripPrefix: true } } },
  ]);
});

t.test(
  "workers are told of an endpoint's process and zone, and of a route that has lost its last endpoint",
  async (t) => {
    const { table, register, batches } = await open(temporaryDirectory(), false, {
      zone: "z1",
      emptyRouteTime: 60_000,
    });
    const news = () => (table.flush(), batches.splice(0).flat());
    const plain = { host: "10.0.0.1", port: 80 };
    register("a.test", { availability_zone: "z1", tags: { process_id: "web" } });
    register("a.test", { availability_zone: "z2", tags: { process_id: "a\r\nb" } });
    t.strictSame(
      news().map(({ endpoint }) => endpoint),
      [{ ...plain, processId: "web", isNear: true }, plain],
    );

    const empty = { op: "state", route: "a.test", state: "empty" };
    const leave = () => table.registry.unregister("bus", { routes: ["a.test"], address: "10.0.0.1:80" });
    leave();
    t.strictSame([news().at(-1), [...table.snapshot()]], [empty, [[empty]]]);
    register("a.test");
    t.match([...table.snapshot()], [[{ op: "put" }]]);
    t.equal([...table.snapshot()].flat().length, 1);
    leave();
    table.apply({ ...DEFAULT_SETTINGS, emptyRouteTime: 1 });
    await eventually(() => news().some(({ state }) => state === "gone"), "the route to go");
    t.strictSame([...table.snapshot()], []);
  },
);

t.test("a worker of the last release is told of a vacancy, and of the options that it forgot", async (t) => {
  const { table, register, batches } = await open(temporaryDirectory(), false);
  register("a.test", { route_service_url: "https://10.0.0.2/" });
  table.flush();
  for (const step of ["hold", "release"]) table.drained[step]("a.test", "10.0.0.1:80");
  table.flush();
  t.match(withLegacyChanges(batches.at(-1), table.registry.routes), [
    { op: "remove" },
    { op: "state", state: "reserved" },
    { op: "vacancy", route: "a.test", isVacant: true, isAwaited: false },
    { op: "put" },
    { op: "options", route: "a.test", options: { routeServiceUrl: "https://10.0.0.2/" } },
  ]);
});

function emptyRoutes(most) {
  const routes = new RouteMap();
  const empty = new EmptyRoutes(routes, { change() {}, record() {} }, most);
  empty.durations = { awaited: 100, empty: 1000, expired: 1000, evicted: 1000 };
  return { empty, states: () => Object.fromEntries(Array.from(routes.all(), (it) => [it.key, it.idleState])) };
}

t.test("an empty route is waited for from when it emptied, under whichever master", async (t) => {
  const { empty, states } = emptyRoutes();
  empty.adopt([["own", 500]], 500);
  empty.adopt(Object.entries({ recent: 450, old: 300, ancient: -500 }), 500);
  t.strictSame(states(), { own: "awaited", recent: "awaited", old: "empty" });
  empty.expire(560);
  t.strictSame(states(), { own: "awaited", recent: "empty", old: "empty" });
  empty.expire(1500);
  t.strictSame(states(), {});
});

t.test("empty routes are looked at often only while a state may end soon", async (t) => {
  const { empty } = emptyRoutes();
  t.ok(empty.mayExpireWithin(1000), "a route that empties now is awaited for less");
  empty.durations = { awaited: 0, empty: 600_000, expired: 600_000, evicted: 0 };
  empty.adopt([["fresh", performance.now()]], performance.now());
  empty.reserve({ route: "reserved", cause: "expired", at: Date.now() - 400_000 });
  t.strictSame([empty.mayExpireWithin(1000), empty.mayExpireWithin(300_000)], [false, true]);
  empty.adopt([["old", performance.now() - 599_500]], 0);
  t.ok(empty.mayExpireWithin(1000));
});

t.test("past their bound the oldest empty routes end early, as does a reservation from the far future", async (t) => {
  const { empty, states } = emptyRoutes(2);
  empty.adopt(Object.entries({ a: 0, b: 0, c: 0 }), 100);
  for (const route of "def") empty.reserve({ route, cause: "expired", at: 0 });
  empty.reserve({ route: "g", cause: "evicted", at: 5000 });
  empty.expire(101);
  empty.expireReservations(1);
  t.strictSame(states(), { b: "empty", c: "empty", e: "reserved", f: "reserved" });
});

t.test("routes that come and go under new names leave a bounded number behind", async (t) => {
  const { table, register } = await open(temporaryDirectory(), false, { emptyRouteTime: 60_000 });
  const { registry } = table;
  for (let i = 0; i < 2500; i++) register(`${i}.test`);
  for (const route of registry.routes.keys()) registry.unregister("bus", { routes: [route], address: "10.0.0.1:80" });
  registry.emptyRoutes.expire(Infinity);
  const departures = registry.emptyRoutes.departures();
  t.ok(departures.size <= 2000 && departures.has("2499.test"));
  t.strictSame([registry.routes.size, [...registry.routes.all()].length], [0, departures.size]);
});

t.test("a forbidden route service shuts its route, for as long as it is forbidden", async (t) => {
  const { table, register, log } = await open(temporaryDirectory(), false, { forbiddenBackends: ["127.0.9.0/24"] });
  const service = () => [...table.snapshot()].flat().find(({ op }) => op === "options").options.routeServiceUrl;
  register("a.test", { port: 81 });
  for (let beat = 0; beat < 2; beat++) register("a.test", { route_service_url: "https://0x7f.0.9.1/" });
  t.equal(service(), "https://(forbidden)/");
  t.strictSame(
    log.lines.map(({ cause }) => cause),
    ["127.0.9.1 is in forbidden_backends"],
  );
  table.apply({ ...DEFAULT_SETTINGS, forbiddenBackends: [] });
  t.equal(service(), "https://0x7f.0.9.1/");
  table.apply({ ...DEFAULT_SETTINGS, forbiddenBackends: ["127.0.9.1"] });
  t.equal(service(), "https://(forbidden)/");
});

t.test("a status port that is bound late clears what was registered there", async (t) => {
  const { table, register, routes } = await open(temporaryDirectory(), false);
  for (const port of [80, 81]) register(`${port}.test`, { host: "127.0.0.1", port });
  table.guardStatusPorts([{ address: "127.0.0.1", port: 80 }]);
  t.strictSame(routes(), ["81.test"]);
  t.throws(() => register("80.test", { host: "127.0.0.1" }), /own status port/);
});

t.test("an eviction takes only the endpoint that failed, and is logged at a bounded rate", async (t) => {
  const { table, register, routes, log } = await open(temporaryDirectory(), false);
  const failed = { host: "10.0.0.1", port: 80, tls: { serverName: "old" } };
  for (const uri of ["failed.test", "other.test"]) register(uri, { tls_port: 80, server_cert_domain_san: "old" });
  register("renamed.test", { tls_port: 80, server_cert_domain_san: "new" });
  register("plain.test");
  table.staticRoutes.configure([
    { uri: "static.test", targets: [{ host: "10.0.0.1", port: 80, tls: true, serverName: "old" }] },
  ]);
  for (const name of ["failed", "failed", "renamed", "plain", "static", "absent"])
    table.evict(`${name}.test`, failed, "why");
  t.strictSame(routes(), ["other.test", "renamed.test", "plain.test", "static.test"]);
  t.match(log.lines, [{ route: "failed.test", address: "10.0.0.1:80", server_name: "old", cause: "why" }]);
  t.equal(log.lines.length, 1);
  for (let i = 0; i < 50; i++) {
    register("failed.test", { tls_port: 80, server_cert_domain_san: "old" });
    table.evict("failed.test", failed, "why");
  }
  t.equal(log.lines.length, 10);
});

t.test("a damaged file is set aside with a warning", async (t) => {
  const badEntry = '{"format":"router2g-routes","version":1,"routes":[null]}';
  const cases = ["", "{", "null", badEntry].map((text) => ["routes.json", text]).concat([["table.jsonl", "\0\0\n"]]);
  for (const [name, text] of cases) {
    const stateDir = temporaryDirectory();
    writeFileSync(join(stateDir, name), text);
    const { log } = await open(stateDir, true);
    t.match(log.lines, [{ level: "warn", msg: /damaged/ }]);
    t.equal(readFileSync(log.lines[0].moved_to, "utf8"), text);
  }
});

t.test("a saved table that cannot be read is not written over", async (t) => {
  const stateDir = temporaryDirectory();
  // Permissions would not stop root.
  symlinkSync("table.jsonl", join(stateDir, "table.jsonl"));
  const { log } = await open(stateDir, true);
  t.match(log.lines, [{ msg: "cannot read the saved table", cause: "ELOOP" }, { msg: /set aside/ }]);
  t.equal(readlinkSync(log.lines[1].moved_to), "table.jsonl");
});

t.test("a file of a newer format is refused and left intact", async (t) => {
  for (const [name, format] of Object.entries({ "routes.json": "router2g-routes", "table.jsonl": "router2g-table" })) {
    const stateDir = temporaryDirectory();
    const text = JSON.stringify({ format, version: 5 }) + "\n";
    writeFileSync(join(stateDir, name), text);
    await t.rejects(open(stateDir, false), /written by a newer router2g/);
    t.strictSame([readdirSync(stateDir), readFileSync(join(stateDir, name), "utf8")], [[name], text]);
  }
});

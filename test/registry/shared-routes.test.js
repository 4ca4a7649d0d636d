import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { sharedPart } from "#lib/registry/shared/route-merge";
import { SharedRoutes } from "#lib/registry/shared/shared-routes";
import { SharedState } from "#lib/registry/shared/shared-state";
import { Table } from "#lib/registry/table";
import { startBus, startJetStream } from "../../testkit/bus.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { eventually } from "../../testkit/waiting.js";
import { recordingLog } from "../processes/master/recording-log.js";

const bus = await startJetStream(t);
let clusters = 0;

async function open(stateDir = temporaryDirectory()) {
  const log = recordingLog();
  const table = new Table({ ...DEFAULT_SETTINGS, stateDir }, log, () => {});
  await table.load(false);
  const { declared } = table;
  const edit = (uri, entry, state, options) =>
    declared.update(
      uri,
      (now) => ({ entry: { ...now?.entry, ...entry }, state: { ...now?.state, ...state } }),
      options,
    );
  const addresses = (uri) =>
    Array.from(table.registry.routes.get(uri)?.endpoints() ?? [], (one) => one.registration.address).sort();
  return { stateDir, log, table, declared, edit, addresses };
}

/** Gives a function that starts a router of a new cluster. */
function cluster(t, { url } = bus) {
  const secret = `routes ${++clusters}`.padEnd(32, "s");
  return async (stateDir, others = 0) => {
    const router = await open(stateDir);
    const access = { nats: [url], bus: DEFAULT_SETTINGS.bus };
    const shared = new SharedState({
      secret,
      access,
      stateDir: router.stateDir,
      log: router.log,
      timing: { beat: 50 },
    });
    t.teardown(() => shared.stop());
    await shared.start();
    const routes = new SharedRoutes(shared, router.table, router.log);
    router.declared.distribute = (...change) => routes.distribute(...change);
    await eventually(() => shared.state !== "waiting" && shared.channel.live.length >= others, "the router to join");
    return { ...router, shared };
  };
}

const pair = (start) => Promise.all([start(undefined, 1), start(undefined, 1)]);

t.test("a socket does not travel, whatever separates it from the other targets", async (t) => {
  for (const separator of [",", " ", "\n", "\t"]) {
    const { entry } = sharedPart({ entry: { targets: `a.test:1${separator}unix:/run/a.sock` }, state: {} });
    t.strictSame(entry, { targets: ["a.test:1"] });
  }
});

t.test("changes made at once on two routers all take effect, and a revision guards against a lost one", async (t) => {
  const [a, b] = await pair(cluster(t));
  const count = (now) => ({ entry: {}, state: { count: (now?.state.count ?? 0) + 1 } });
  await Promise.all([a, b, a, b, a, b].map(({ declared }) => declared.update("a.test", count)));
  t.equal(a.declared.get("a.test").state.count, 6);
  t.strictSame(b.declared.get("a.test"), a.declared.get("a.test"));
  const { revision } = a.declared.get("a.test");
  await b.edit("a.test", { targets: "localhost:1" }, {}, { ifRevision: revision });
  t.strictSame(a.addresses("a.test"), ["localhost:1"]);
  t.not(a.table.names.addressesOf("localhost").length, 0, "a name is resolved before its target is used");
  await t.rejects(a.edit("a.test", { targets: "10.0.0.1:2" }, {}, { ifRevision: revision }), /has changed since/);
  await t.rejects(a.edit("a.test", { gzip: { level: 10 } }), /^gzip\.level: /);
  t.strictSame(b.addresses("a.test"), ["localhost:1"]);
});

t.test("a router that was away catches up, and one that joins keeps its routes", async (t) => {
  const start = cluster(t);
  const [a, b] = await pair(start);
  await a.edit("gone.test", { targets: "10.0.0.1:1" });
  await b.shared.stop();
  await a.declared.update("gone.test", () => null);
  await a.edit("both.test", { targets: "10.0.0.1:1", host: "cluster" });
  const back = await start(b.stateDir, 1);
  await eventually(
    () =>
      back.declared
        .all()
        .map(({ uri }) => uri)
        .join() === "both.test",
    "the router to catch up",
  );

  const single = await open();
  await single.edit("both.test", { targets: "10.0.0.2:1", protocol: "http2", host: "own", strip_prefix: true });
  await single.edit("own.test", { targets: "10.0.0.2:1" });
  const late = await start(single.stateDir, 2);
  await eventually(() => a.declared.get("own.test"), "the routes of the router that joined");
  for (const router of [a, late]) {
    t.strictSame(router.addresses("both.test"), ["10.0.0.1:1", "10.0.0.2:1"]);
    t.match(router.declared.served("both.test"), {
      rules: { host: "cluster", stripPrefix: true },
      targets: [{ protocol: "http2" }, { protocol: undefined }],
    });
  }
});

t.test("files and sockets stay on their router", async (t) => {
  const [a, b] = await pair(cluster(t));
  const folder = temporaryDirectory();
  writeFileSync(join(folder, "error.html"), "sorry");
  const entry = { targets: ["unix:/run/a.sock", "10.0.0.1:1"], error_pages: folder };
  await a.edit("a.test", entry, { before: ["unix:/run/old.sock"] });
  t.notMatch(JSON.stringify(a.shared.records.get("route/a.test")), /\.sock|error_pages/);
  t.strictSame(b.declared.get("a.test").entry, { targets: ["10.0.0.1:1"] });
  await b.edit("a.test", { targets: "10.0.0.2:1" });
  t.strictSame(a.addresses("a.test"), ["10.0.0.2:1", "unix:/run/a.sock"]);
  t.match(a.declared.get("a.test"), { entry: { error_pages: folder }, state: { before: ["unix:/run/old.sock"] } });

  rmSync(join(folder, "error.html"));
  const again = await open(a.stateDir);
  t.match(again.log.lines, [{ msg: /cannot read a declared route's error pages/, cause: /^error_pages: / }]);
  t.strictSame(again.addresses("a.test"), ["10.0.0.2:1", "unix:/run/a.sock"], "it serves without its pages");
  await b.edit("a.test", { targets: "10.0.0.3:1" });
  t.strictSame(a.addresses("a.test"), ["10.0.0.3:1", "unix:/run/a.sock"], "and still follows the other routers");
  writeFileSync(join(folder, "error.html"), "sorry");
  t.strictSame((await open(a.stateDir)).addresses("a.test"), ["10.0.0.3:1", "unix:/run/a.sock"], "nothing is lost");
});

t.test("a stored entry that cannot be read closes its route", async (t) => {
  const stateDir = temporaryDirectory();
  const routes = [{ uri: "a.test", entry: { targets: "10.0.0.1:1", of_a_later_release: "x" } }];
  writeFileSync(join(stateDir, "routes.json"), JSON.stringify({ format: "router2g-routes", version: 4, routes }));
  const { log, table } = await open(stateDir);
  t.match(log.lines, [{ msg: /its requests get 403/ }]);
  t.strictSame(table.rulesOf("a.test").access.deny, ["0.0.0.0/0", "::/0"]);
});

t.test("an empty deny lifts no allow", async (t) => {
  const { table, edit } = await open();
  await edit("a.test", { access: { allow: "10.0.0.1" } });
  for (const deny of [[], ""]) {
    await edit("a.test/x", { access: { deny } });
    t.strictSame(table.rulesOf("a.test/x").access.allow, ["10.0.0.1"]);
  }
  await edit("a.test/x", { access: {} });
  t.strictSame(table.rulesOf("a.test/x").access.allow, []);
});

t.test("a router whose disk fails changes no other", async (t) => {
  const [a, b] = await pair(cluster(t));
  mkdirSync(join(a.stateDir, "routes.json.new"));
  await t.rejects(a.edit("a.test", { targets: "10.0.0.1:1" }), /Nothing was changed/);
  await b.edit("b.test", { targets: "10.0.0.1:1" });
  for (const { declared } of [a, b])
    t.match(
      declared
        .all()
        .map(({ uri }) => uri)
        .join(),
      /^b\.test$/,
    );
});

t.test("of changes made with the bus down, the later wins when it is back", async (t) => {
  const own = await startJetStream(t);
  const [a, b] = await pair(cluster(t, own));
  await a.edit("a.test", { targets: "10.0.0.1:1" });
  await own.stop();
  await eventually(() => [a, b].every(({ shared }) => shared.state !== "shared"), "the routers to notice");
  await t.rejects(a.edit("a.test", { targets: "10.0.0.2:1" }), /bus or its JetStream is down/);
  const alone = (router, uri, state) => router.edit(uri, {}, state, { worksAlone: true });
  t.match(await alone(a, "a.test", { one: "a", two: "a" }), { isLocalOnly: true });
  await alone(a, "bus.test", { one: "a" });
  const first = Date.now();
  await eventually(() => Date.now() > first, "a later time");
  await alone(b, "a.test", { two: "b" });
  await alone(b, "bus.test", { one: "b" });
  await alone(b, "bus.test", { one: undefined });
  await own.start();
  const isSettled = ({ declared }) => declared.uris.every((uri) => !declared.sharingOf(uri).unsent);
  await eventually(
    () =>
      [a, b].every(isSettled) &&
      a.declared.get("a.test").revision === b.declared.get("a.test").revision &&
      !a.declared.get("bus.test"),
    "the routers to agree",
  );
  for (const { declared } of [a, b]) {
    t.strictSame(
      declared.all().map(({ entry, state }) => [entry, state]),
      [[{ targets: "10.0.0.1:1" }, { one: "a", two: "b" }]],
    );
  }
});

t.test("on a bus with no JetStream, a router keeps routes of its own", async (t) => {
  const router = await cluster(t, await startBus(t))();
  t.match(await router.edit("a.test", { targets: "10.0.0.1:1" }), { isLocalOnly: true });
  t.strictSame(router.addresses("a.test"), ["10.0.0.1:1"]);
});

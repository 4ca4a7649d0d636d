import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { staticAnnouncement } from "#lib/registry/announcement";
import { temporaryDirectory } from "../../testkit/files.js";
import { makeMaster, startMaster } from "./table-rig.js";

const MINUTE = 60_000;
const API = "app.test/api";
const TLS = { tls_port: 80 };
const ROOT = { routes: [{ uri: "app.test", targets: [{ host: "10.0.0.9", port: 80 }] }] };
const expire = ({ registry }) => registry.expire("bus", Infinity);

t.test("a URI is kept from shorter paths, wildcards and the catch-all", async (t) => {
  const losses = {
    drain: ({ table }) => table.drained.hold(API, "10.0.0.1:80"),
    expiry: expire,
    eviction: ({ table, register }) => {
      register(API, TLS);
      table.evict(API, { host: "10.0.0.1", port: 80, tls: {} }, "why");
    },
  };
  for (const uri of ["app.test", "*.test", "*.test/api/x", "*"]) {
    for (const [name, lose] of Object.entries(losses)) {
      const master = await startMaster(temporaryDirectory(), { routes: [{ ...ROOT.routes[0], uri }] });
      master.register(API);
      lose(master);
      t.equal(master.answer("/api/x"), 503, `${name}, beside ${uri}`);
      master.register(`${API}/x`);
      t.equal(master.answer("/api/x"), `${API}/x`, "a longer path is not hidden");
      master.register(API, { private_instance_id: "next" });
      t.equal(master.answer("/api"), API);
    }
  }
});

t.test("it is kept for five minutes after expiry, and for as long as a drain lasts", async (t) => {
  const master = await startMaster(temporaryDirectory(), ROOT);
  const before = Date.now();
  master.register(API);
  expire(master);
  master.register("app.test/drained");
  master.table.drained.hold("app.test/drained", "10.0.0.1:80");
  master.registry.emptyRoutes.expireReservations(before + 5 * MINUTE - 1);
  t.equal(master.answer("/api"), 503);
  master.registry.emptyRoutes.expireReservations(Date.now() + 5 * MINUTE);
  t.strictSame([master.answer("/api"), master.answer("/drained")], ["app.test", 503]);
  expire(master);
  t.equal(master.answer("/drained"), 503, "a drained endpoint that expires");
});

t.test("an unregister or a removal frees it at once", async (t) => {
  const master = await startMaster(temporaryDirectory(), ROOT);
  const drain = () => master.table.drained.hold(API, "10.0.0.1:80");
  for (const first of [() => {}, drain, () => expire(master)]) {
    master.register(API);
    first();
    master.unregister(API);
    t.equal(master.answer("/api"), "app.test");
  }
  master.registry.register("added", staticAnnouncement(API, { host: "10.0.0.1", port: 80 }), 0);
  drain();
  master.registry.unregister("added", { routes: [API], address: "10.0.0.1:80" });
  t.equal(master.answer("/api"), "app.test");
});

t.test("with no time for it, expiry frees the URI", async (t) => {
  const master = await startMaster(temporaryDirectory(), { ...ROOT, expiredRouteTime: 0 });
  master.register(API);
  expire(master);
  t.equal(master.answer("/api"), "app.test");
});

t.test("it is kept through a master's death, a rewrite and a restart, from when it began", async (t) => {
  const stateDir = temporaryDirectory();
  const first = await startMaster(stateDir, ROOT);
  first.registry.emptyRoutes.reserve({ route: "app.test/old", cause: "expired", at: Date.now() - 6 * MINUTE });
  for (const path of ["api", "freed", "back"]) first.register(`app.test/${path}`);
  expire(first);
  first.unregister("app.test/freed");
  first.register("app.test/back");
  first.unregister("app.test/back");
  first.table.flush();
  for (const resume of [true, false, false]) {
    const next = await startMaster(stateDir, ROOT, resume);
    const answers = ["/api", "/freed", "/back", "/old"].map(next.answer);
    t.strictSame(answers, [503, "app.test", "app.test", "app.test"]);
    t.strictSame(next.registry.entriesOf(API), first.registry.entriesOf(API));
    await next.table.save();
  }
});

t.test("an upgrade keeps what either master learnt meanwhile", async (t) => {
  const stateDir = temporaryDirectory();
  const [old, heir] = [await startMaster(stateDir, ROOT), makeMaster(stateDir, ROOT)];
  const paths = ["/before", "/freed", "/back", "/during", "/unregistered"];
  for (const path of paths.slice(0, 3)) old.register(`app.test${path}`);
  expire(old);
  for (const path of paths.slice(3)) old.register(`app.test${path}`);
  await old.table.save();
  await heir.table.follow();
  expire(old);
  await old.table.release();
  heir.unregister("app.test/freed");
  heir.unregister("app.test/unregistered");
  heir.register("app.test/back");
  await heir.table.takeOver();
  const expected = [503, "app.test", "app.test/back", 503, "app.test"];
  t.strictSame(paths.map(heir.answer), expected);
  t.strictSame(paths.map((await startMaster(stateDir, ROOT, true)).answer), expected);
});

t.test("a saved route that is too old to serve keeps its URI, unless none is to be saved", async (t) => {
  for (const [savedRoutesTtl, answer] of [
    [MINUTE, 503],
    [0, "app.test"],
  ]) {
    const stateDir = temporaryDirectory();
    const first = await startMaster(stateDir, ROOT);
    first.registry.confirm("bus", Date.now() - 2 * MINUTE);
    first.register(API);
    await first.table.release();
    t.equal((await startMaster(stateDir, { ...ROOT, savedRoutesTtl })).answer("/api"), answer);
    t.notMatch(readFileSync(join(stateDir, "table.jsonl"), "utf8"), "10.0.0.1");
  }
});

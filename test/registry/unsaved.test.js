import fs, { readdirSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import t from "tap";
import { temporaryDirectory } from "../../testkit/files.js";
import { startMaster } from "./table-rig.js";

/** The calls that each kind of disk refuses. A mount would need privileges. */
const DISKS = {
  ENOSPC: ["writeFileSync"],
  EROFS: ["writeFileSync", "renameSync", "unlinkSync", "truncateSync", "ftruncateSync"],
};

function breakDisk(t, code) {
  const working = Object.fromEntries(DISKS[code].map((name) => [name, fs[name]]));
  for (const name in working) {
    fs[name] = () => {
      throw Object.assign(new Error(code), { code });
    };
  }
  syncBuiltinESMExports();
  const repair = () => (Object.assign(fs, working), syncBuiltinESMExports());
  t.teardown(repair);
  return repair;
}

/** `next()` is the link that a new master gets: it has only what was sent. */
function keeper() {
  let held = "{}";
  return function next() {
    const masterState = JSON.parse(held);
    return { masterState, saveState: async () => void (held = JSON.stringify(masterState)) };
  };
}

async function running(...paths) {
  const [stateDir, next] = [temporaryDirectory(), keeper()];
  const master = await startMaster(stateDir, {}, false, next());
  master.registry.confirm("bus", Date.now());
  for (const path of paths) master.register(`app.test${path}`);
  master.table.flush();
  const replace = async () => {
    await new Promise(setImmediate);
    return startMaster(stateDir, {}, true, next());
  };
  return { stateDir, master, replace };
}

for (const code of Object.keys(DISKS)) {
  t.test(`${code}: no later master serves what was removed, and each serves the rest`, async (t) => {
    const paths = ["/expired", "/gone", "/later", "/kept", "/guarded"];
    const { stateDir, master, replace } = await running(...paths.slice(1));
    master.register("app.test/expired", {}, "lease");
    master.table.flush();
    const repair = breakDisk(t, code);
    master.unregister("app.test/gone");
    master.table.flush();
    master.registry.expire("lease", Infinity);
    master.register("app.test/guarded", { options: { route_policy_scope: "any" } });
    master.table.flush();

    const second = await replace();
    t.strictSame(paths.map(second.answer), [503, 404, "app.test/later", "app.test/kept", 403]);
    second.unregister("app.test/later");
    second.table.flush();
    const third = await replace();
    const expected = [503, 404, 404, "app.test/kept", 403];
    t.strictSame(paths.map(third.answer), expected);

    repair();
    await third.table.save();
    t.strictSame(readdirSync(stateDir), ["table.jsonl"]);
    t.strictSame(paths.map((await startMaster(stateDir)).answer), expected, "the disk has it all again");
    third.register("app.test/gone");
    third.table.flush();
    t.equal((await replace()).answer("/gone"), "app.test/gone", "and the keeper has let go");
  });

  t.test(`${code}: past the keeper's bound, the saved table is given up`, async (t) => {
    const paths = Array.from({ length: 600 }, (_, i) => `/${i}`.padEnd(2000, "x"));
    const { master, replace } = await running("/kept", ...paths);
    breakDisk(t, code);
    for (const path of paths) master.unregister(`app.test${path}`);
    master.table.flush();
    const { registry, log } = await replace();
    t.equal(registry.routes.size, 0);
    t.match(log.lines[0], { msg: "dropped saved routes" });
  });

  t.test(`${code}: each message names the trouble`, async (t) => {
    const { master } = await running();
    breakDisk(t, code);
    const advice = { ENOSPC: /disk is full/, EROFS: /^(?!.*(full|room|space)).*read-only/s }[code];
    await t.rejects(master.table.save(), advice);
    await t.rejects(
      master.table.declared.update("a.test", () => ({ entry: { targets: "[::1]:1" }, state: {} })),
      advice,
    );
    t.match(master.log.lines, [{ cause: code, advice }]);
  });
}

t.test(
  "a restart does not use a table that has missed a removal, but uses one that lacks only additions",
  async (t) => {
    for (const isRemoved of [true, false]) {
      const { stateDir, master } = await running("/a");
      const repair = breakDisk(t, "ENOSPC");
      master.register("app.test/new");
      if (isRemoved) master.unregister("app.test/a");
      master.table.flush();
      repair();
      const next = await startMaster(stateDir);
      t.equal(next.answer("/a"), isRemoved ? 404 : "app.test/a");
      t.strictSame(
        next.log.lines.map(({ msg }) => msg),
        isRemoved ? ["dropped saved routes"] : [],
      );
      t.strictSame(readdirSync(stateDir), ["table.jsonl"]);
    }
  },
);

t.test("what a start on a full disk drops as too old does not come back with the next master", async (t) => {
  const { stateDir, master } = await running("/a");
  await master.table.release();
  breakDisk(t, "ENOSPC");
  const next = keeper();
  t.equal((await startMaster(stateDir, { savedRoutesTtl: 0 }, false, next())).answer("/a"), 404);
  t.equal((await startMaster(stateDir, { savedRoutesTtl: 0 }, true, next())).answer("/a"), 404);
});

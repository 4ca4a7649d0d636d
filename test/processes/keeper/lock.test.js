import fs, { mkdirSync, readdirSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import t from "tap";
import { lockStateDir } from "#lib/processes/keeper/lock";
import { ROOT, temporaryDirectory } from "../../../testkit/files.js";
import { Program } from "../../../testkit/processes.js";

const HOLDER = `
  import { lockStateDir } from "#lib/processes/keeper/lock";
  await lockStateDir(process.argv[1]);
  console.log("locked");
  setInterval(() => {}, 1000);`;

t.test("of many that find a dead owner's lock, exactly one wins", async (t) => {
  const directory = temporaryDirectory();
  const holder = new Program(process.execPath, ["--input-type=module", "-e", HOLDER, directory], { cwd: ROOT });
  t.teardown(() => holder.close());
  await holder.waitForOutput(/locked/);
  await t.rejects(lockStateDir(directory), new RegExp(`in use by another router2g \\(pid ${holder.pid}\\)`));
  await holder.close();

  const tries = await Promise.allSettled(Array.from({ length: 20 }, () => lockStateDir(directory)));
  const winners = tries.filter(({ status }) => status === "fulfilled");
  t.equal(winners.length, 1);
  t.ok(tries.every(({ reason }) => !reason || /is in use/.test(reason.message)));
  winners[0].value();
  t.strictSame(readdirSync(directory, { recursive: true }), ["lock"]);
});

t.test("a disk with no room for a folder keeps no router from starting again", async (t) => {
  const directory = temporaryDirectory();
  const holder = new Program(process.execPath, ["--input-type=module", "-e", HOLDER, directory], { cwd: ROOT });
  t.teardown(() => holder.close());
  await holder.waitForOutput(/locked/);
  // A real one would need a mount: on tmpfs a folder takes no room.
  const real = fs.mkdirSync;
  const setMkdir = (mkdir) => ((fs.mkdirSync = mkdir), syncBuiltinESMExports());
  t.teardown(() => setMkdir(real));
  setMkdir(() => {
    throw Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
  });
  await t.rejects(lockStateDir(directory), /is in use/, "a live owner keeps the lock");
  await holder.close();
  (await lockStateDir(directory))();
  const unlock = await lockStateDir(directory);
  await t.rejects(lockStateDir(directory), /is in use/);
  setMkdir(real);
  await t.rejects(lockStateDir(directory), /is in use/, "also against one that finds room");
  unlock();
  t.strictSame(readdirSync(directory, { recursive: true }), ["lock"]);
});

t.test("works where the path is too long for a socket", async (t) => {
  const directory = join(temporaryDirectory(), "deep".repeat(40));
  mkdirSync(directory);
  const unlock = await lockStateDir(directory);
  await t.rejects(lockStateDir(directory), /is in use/);
  unlock();
  t.strictSame(readdirSync(directory, { recursive: true }), ["lock"]);
});

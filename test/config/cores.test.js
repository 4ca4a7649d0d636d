import { mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import t from "tap";
import { usableCores } from "#lib/config/cores";
import { temporaryDirectory } from "../../testkit/files.js";

function coresWith(files) {
  const root = temporaryDirectory();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `${text}\n`);
  }
  return usableCores(root);
}

t.test("a control group's quota bounds the cores", async (t) => {
  const all = availableParallelism();
  const version1 = (quota) => ({
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": quota,
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100_000,
  });
  t.equal(coresWith({}), all);
  t.equal(coresWith({ "sys/fs/cgroup/cpu.max": "max 100000" }), all);
  t.equal(coresWith({ "sys/fs/cgroup/cpu.max": "150000 100000" }), Math.min(all, 2));
  t.equal(coresWith({ "proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "50000 100000" }), 1, "a parent's");
  t.equal(coresWith(version1(100_000)), 1);
  t.equal(coresWith(version1(-1)), all);
});

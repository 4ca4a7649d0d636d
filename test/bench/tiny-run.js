import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { BENCH } from "../../bench/harness/tools.js";
import { cleanEnvironment } from "../../testkit/processes.js";

/** The processes that have inherited `BENCH_TEST_RUN=folder`. */
export function survivorsOf(folder) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/environ`, "utf8").includes(`BENCH_TEST_RUN=${folder}\0`);
    } catch {
      return false;
    }
  });
}

/** Runs a scenario at its tiny size, asserts that it ended well, and returns its record. */
export async function runTiny(t, scenario, flags = []) {
  const folder = t.testdir();
  const args = [join(BENCH, "run.js"), scenario, "--tiny", "--out", folder, ...flags];
  await promisify(execFile)(process.execPath, args, { env: { ...cleanEnvironment(), BENCH_TEST_RUN: folder } });
  t.strictSame(survivorsOf(folder), [], "nothing is left running");
  const record = JSON.parse(readFileSync(join(folder, `${scenario}.json`), "utf8"));
  t.strictSame(record.errors, []);
  return record;
}

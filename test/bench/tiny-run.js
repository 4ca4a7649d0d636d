import { execFile } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { BENCH } from "../../bench/harness/tools.js";
import { cleanEnvironment } from "../support/processes.js";

function processesIn(folder) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readlinkSync(`/proc/${pid}/cwd`) === folder;
    } catch {
      return false;
    }
  });
}

/** Runs a scenario in a folder that all its processes inherit, asserts that it ended well, and returns its record. */
export async function runTiny(t, scenario) {
  const folder = realpathSync(t.testdir());
  const args = [join(BENCH, "run.js"), scenario, "--tiny", "--out", folder];
  await promisify(execFile)(process.execPath, args, { cwd: folder, env: cleanEnvironment() });
  t.strictSame(processesIn(folder), [], "nothing is left running");
  const record = JSON.parse(readFileSync(join(folder, `${scenario}.json`), "utf8"));
  t.strictSame(record.errors, []);
  return record;
}

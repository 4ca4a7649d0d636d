import { spawnSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../../bench/harness/failure.js";
import { ROOT } from "../../scripts/project.js";
import { TOOLS } from "../tools.js";

/** The last release, from which an upgrade has to work. */
export const RELEASE = "e6ea517";

/** @returns {string} the folder of a built copy of the release. Its own set-up skips what is built already. */
export function buildRelease() {
  const folder = join(TOOLS, `release-${RELEASE}`);
  const archive = spawnSync("git", ["archive", RELEASE], { cwd: ROOT, maxBuffer: Infinity });
  if (archive.status !== 0) {
    throw new Failure(`git cannot read commit ${RELEASE}. Run this in a clone that has the whole history.`);
  }
  mkdirSync(folder, { recursive: true });
  const run = (command, args, input) => {
    const { status } = spawnSync(command, args, { cwd: folder, input, stdio: ["pipe", 2, 2] });
    if (status !== 0) throw new Failure(`\`${command} ${args.join(" ")}\` failed in ${folder}, for the reason above.`);
  };
  run("tar", ["-xf", "-"], archive.stdout);
  run(process.execPath, ["scripts/setup.js"]);
  return folder;
}

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Failure } from "../../bench/harness/failure.js";
import { progress } from "../../bench/harness/progress.js";
import { installOnce, run } from "../../bench/harness/tools.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { Program } from "../../testkit/processes.js";
import { TOOLS } from "../tools.js";

const VERSION = "4.32.5";
const FOLDER = join(TOOLS, "schemathesis");
const SESSION = fileURLToPath(new URL("session.js", import.meta.url));
const EXAMPLES = { tiny: 5, full: 1000 };
const USUAL_EXAMPLES = 30;
const TIMEOUT_MS = 60 * 60 * 1000;

function install() {
  return installOnce(FOLDER, `${FOLDER} ${VERSION}`, async () => {
    progress("Installing Schemathesis");
    await run("python3", ["-m", "venv", FOLDER]);
    await run(join(FOLDER, "bin/pip"), ["install", "--quiet", `schemathesis==${VERSION}`]);
  });
}

/** @type {import("../checks.js").Check} */
export const check = {
  async run({ size, seed, out }, scope) {
    await install();
    const report = join(temporaryDirectory(), "report.json");
    const log = join(out, "schemathesis.txt");
    const plan = {
      program: join(FOLDER, "bin/schemathesis"),
      examples: EXAMPLES[size] ?? USUAL_EXAMPLES,
      seed,
      report,
      log,
    };
    // The router dials the targets that Schemathesis makes up, so both run where there is nothing but loopback.
    const script = 'ip link set lo up && exec "$@"';
    const command = ["sh", "-c", script, "sh", process.execPath, SESSION, JSON.stringify(plan)];
    const session = new Program("unshare", ["--map-root-user", "--net", ...command]);
    scope.teardown(() => session.close());
    const { code, stderr } = await session.exited({ timeout: TIMEOUT_MS });
    if (code !== 0) throw new Failure(`cannot run in a network namespace, which needs unshare and ip: ${stderr}`);
    const { errors, cases, changes } = JSON.parse(readFileSync(report, "utf8"));
    const rows = [["Cases", "Changes made"], [cases, changes].map(String)];
    return {
      tables: [{ title: "Schemathesis against the OpenAPI document, with all its checks", rows }],
      versions: [`Schemathesis ${VERSION}`],
      errors,
      data: { cases, changes },
    };
  },
};

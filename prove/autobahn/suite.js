import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Failure } from "../../bench/harness/failure.js";
import { progress } from "../../bench/harness/progress.js";
import { fromCondaForge, installOnce, run } from "../../bench/harness/tools.js";
import { Program } from "../../testkit/processes.js";
import { TOOLS } from "../tools.js";

/**
 * What the suite made of one case.
 * @typedef {object} Result
 * @property {string} ending its verdicts on the case and on the close, and the close code that it was sent
 * @property {boolean} isPassed
 * @property {string} reason in the suite's words
 * @property {number} pings that it was sent
 */

/**
 * @typedef {object} Plan
 * @property {string[]} cases ids, or patterns such as `9.*`
 * @property {number} seed
 * @property {boolean} awaitsPing whether each case begins only once it has been pinged
 * @property {number | null} compressedBytes the most that one compression case sends
 */

export const VERSION = "25.10.1";

const FOLDER = join(TOOLS, "autobahn");
const PYTHON = join(FOLDER, "python");
const DRIVER = fileURLToPath(new URL("driver.py", import.meta.url));
const PASSES = ["OK", "NON-STRICT", "INFORMATIONAL"];
const PING = 9;
const TIMEOUT_MS = 2 * 60 * 60 * 1000;
/** In seconds. The suite's own, of 1 to 5, would judge how busy the machine is. */
const TIMEOUTS = { openHandshakeTimeout: 30, closeHandshakeTimeout: 10, serverConnectionDropTimeout: 10 };

export async function installSuite() {
  await installOnce(FOLDER, `${FOLDER} ${VERSION}`, async () => {
    await fromCondaForge("python=2.7", PYTHON);
    progress("Installing autobahntestsuite");
    await run(join(PYTHON, "bin/python"), ["-s", "-m", "pip", "install", `autobahntestsuite==${VERSION}`]);
  });
}

/**
 * @param {string} file the suite's report on one case
 * @returns {Result}
 */
function readResult(file) {
  const report = JSON.parse(readFileSync(file, "utf8"));
  const { behavior, behaviorClose, remoteCloseCode } = report;
  return {
    ending: `${behavior}, close ${behaviorClose}, code ${remoteCloseCode ?? "none"}`,
    isPassed: PASSES.includes(behavior) && PASSES.includes(behaviorClose),
    reason: `${report.result} ${report.wasNotCleanReason ?? report.resultClose}`,
    pings: report.rxFrameStats[PING] ?? 0,
  };
}

/**
 * @param {string} url
 * @param {Plan} plan
 * @param {string} folder for the suite's own reports, which hold each case's bytes
 * @returns {Promise<Record<string, Result>>} by id
 */
export async function runSuite(url, { cases, ...plan }, folder) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const spec = { outdir: ".", servers: [{ agent: "server", url }], cases, options: TIMEOUTS, plan };
  writeFileSync(join(folder, "spec.json"), JSON.stringify(spec));
  const args = ["-s", DRIVER, "--mode", "fuzzingclient", "--spec", "spec.json"];
  const wstest = new Program(join(PYTHON, "bin/python"), args, { cwd: folder });
  const { code, stdout, stderr } = await wstest.exited({ timeout: TIMEOUT_MS }).finally(() => wstest.killGroup());
  const lastWords = (stderr.trim() || stdout.trim()).split("\n").at(-1);
  if (code !== 0) throw new Failure(`wstest failed: ${lastWords}`);

  // It also exits with 0 when it cannot connect, and leaves the remaining cases out.
  const planned = Number(/will run (\d+) test cases/.exec(stdout)?.[1]);
  const index = Object.entries(JSON.parse(readFileSync(join(folder, "index.json"), "utf8")).server ?? {});
  if (planned === 0 || index.length !== planned) {
    throw new Failure(`wstest ran ${index.length} of ${planned} cases against ${url}: ${lastWords}`);
  }
  index.sort(([one], [other]) => one.localeCompare(other, "en", { numeric: true }));
  return Object.fromEntries(index.map(([id, { reportfile }]) => [id, readResult(join(folder, reportfile))]));
}

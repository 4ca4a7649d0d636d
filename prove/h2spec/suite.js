import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../../bench/harness/failure.js";
import { progress } from "../../bench/harness/progress.js";
import { installOnce, run } from "../../bench/harness/tools.js";
import { Program } from "../../testkit/processes.js";
import { TOOLS } from "../tools.js";

/**
 * @typedef {object} Result
 * @property {string} id as h2spec takes it, such as `http2/5.1/8`
 * @property {string} title
 * @property {"passed" | "failed" | "skipped"} verdict
 */

export const VERSION = "2.2.1";
export const CASES = 145;

const FOLDER = join(TOOLS, "h2spec");
const PACKAGE = `github.com/summerwind/h2spec/cmd/h2spec@v${VERSION}+incompatible`;
/** Twice its own, for a busy machine. It takes any close for a pass, so this must stay below every server's timeouts. */
const TIMEOUT_SECONDS = 4;
const TIMEOUT_MS = 2 * CASES * TIMEOUT_SECONDS * 1000;
const TEST_CASE = /<testcase package="(.*?)" classname="(.*?)".*?>(.*?)<\/testcase>/gs;

export async function installSuite() {
  await installOnce(FOLDER, PACKAGE, () => {
    progress("Installing h2spec");
    return run("go", ["install", PACKAGE], { env: { ...process.env, GOBIN: FOLDER } });
  });
}

/**
 * The report is not well-formed XML: h2spec puts each error's text in unescaped.
 * @param {string} report
 * @returns {Result[]}
 */
function parseReport(report) {
  const counts = new Map();
  return [...report.matchAll(TEST_CASE)].map(([, section, title, body]) => {
    counts.set(section, (counts.get(section) ?? 0) + 1);
    return {
      id: `${section}/${counts.get(section)}`,
      title: title.replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code)),
      verdict: body.trim() === "" ? "passed" : body.includes("<skipped") ? "skipped" : "failed",
    };
  });
}

/**
 * @param {number} port on loopback
 * @param {boolean} isTls
 * @param {string} stem of the two files that it leaves: the report, and every frame of every case
 * @returns {Promise<Result[]>}
 */
export async function runSuite(port, isTls, stem) {
  const report = `${stem}.xml`;
  rmSync(report, { force: true });
  const flags = ["--host", "127.0.0.1", "--port", port, "--timeout", TIMEOUT_SECONDS, "--junit-report", report];
  const tls = isTls ? ["--tls", "--insecure"] : [];
  const h2spec = new Program(join(FOLDER, "h2spec"), [...flags.map(String), ...tls, "--verbose"]);
  const { stdout, stderr } = await h2spec.exited({ timeout: TIMEOUT_MS }).finally(() => h2spec.killGroup());
  writeFileSync(`${stem}.log`, stdout + stderr);
  // It exits with 1 both when a case fails and when it cannot connect.
  const results = /^\d+ tests, /m.test(stdout) ? parseReport(readFileSync(report, "utf8")) : [];
  if (results.length !== CASES) throw new Failure(`h2spec ran ${results.length} of ${CASES} cases. See ${stem}.log`);
  return results;
}

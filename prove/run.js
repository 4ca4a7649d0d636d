import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../bench/harness/failure.js";
import { describeMachine } from "../bench/harness/machine.js";
import { progress } from "../bench/harness/progress.js";
import { renderReport, resultFolder } from "../bench/harness/report.js";
import { loadCheck } from "./checks.js";
import { parseOptions } from "./options.js";
import { Scope } from "../testkit/scope.js";

/**
 * @param {string} name
 * @param {import("./options.js").Options} options
 * @returns {Promise<number>} the exit status
 */
async function runCheck(name, options) {
  const { parts = [], run } = await loadCheck(name);
  const unknown = options.only?.find((part) => !parts.includes(part));
  if (unknown !== undefined) {
    throw new Failure(`${name} has no part "${unknown}". It has ${parts.join(", ") || "none"}.`, 2);
  }
  const began = new Date();
  const outcome = await Scope.use((scope) => run(options, scope));
  const [date, machine] = [began.toISOString(), describeMachine()];
  const seconds = Math.round((Date.now() - began) / 1000);
  const markdown = `## ${name}\n\n${renderReport(outcome, machine, date, "It found no fault.")}`;
  console.log(`\n${markdown}`);

  const record = { format: 1, check: name, date, seconds, machine, options, ...outcome };
  writeFileSync(join(options.out, `${name}.md`), markdown);
  writeFileSync(join(options.out, `${name}.json`), `${JSON.stringify(record, null, 2)}\n`);
  const verdict = outcome.errors.length > 0 ? "FAILED" : "passed";
  progress(`${name} ${verdict} in ${seconds} s, with --seed ${options.seed}. Its results are in ${options.out}`);
  return outcome.errors.length > 0 ? 1 : 0;
}

/**
 * @param {unknown} error
 * @returns {number} the exit status
 */
function explain(error) {
  progress(`prove: ${error instanceof Failure ? error.message : error.stack}`);
  return error instanceof Failure ? error.status : 1;
}

/** @returns {Promise<number>} the exit status */
async function main() {
  const given = parseOptions(process.argv.slice(2));
  const options = { ...given, out: resultFolder(new Date().toISOString(), given.out, "prove") };
  const statuses = [];
  for (const name of options.checks) {
    progress(`== ${name} (${statuses.length + 1} of ${options.checks.length}), --seed ${options.seed}`);
    // One that cannot run does not cost the others their results.
    statuses.push(await runCheck(name, options).catch(explain));
  }
  return Math.max(...statuses);
}

process.exit(await main().catch(explain));

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "./harness/failure.js";
import { describeMachine } from "./harness/machine.js";
import { parseOptions } from "./harness/options.js";
import { progress } from "./harness/progress.js";
import { renderReport, resultFolder } from "./harness/report.js";
import { SCENARIOS } from "./scenarios/index.js";

/**
 * @param {import("./harness/options.js").Options} options
 * @returns {Promise<number>} the exit status
 */
async function main(options) {
  const machine = describeMachine();
  let status = 0;
  for (const scenario of options.scenarios) {
    const date = new Date().toISOString();
    const outcome = await SCENARIOS[scenario].run(options);
    const markdown = renderReport(outcome, machine, date);
    const { versions, errors, data } = outcome;
    const record = { format: 1, scenario, date, machine, options, versions, errors, data };
    const file = join(resultFolder(date, options.out), scenario);
    console.log(`\n${markdown}`);
    writeFileSync(`${file}.md`, markdown);
    writeFileSync(`${file}.json`, `${JSON.stringify(record, null, 2)}\n`);
    progress(`Wrote ${file}.md and .json`);
    if (errors.length > 0) status = 1;
  }
  return status;
}

try {
  process.exit(await main(parseOptions(process.argv.slice(2))));
} catch (error) {
  if (!(error instanceof Failure)) throw error;
  progress(`bench: ${error.message}`);
  process.exit(error.status);
}

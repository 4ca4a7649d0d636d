import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { aimAt } from "./contenders/target.js";
import { drawChart, hasValues } from "./harness/chart.js";
import { Failure } from "./harness/failure.js";
import { describeMachine } from "./harness/machine.js";
import { parseOptions } from "./harness/options.js";
import { progress } from "./harness/progress.js";
import { renderReport, resultFolder } from "./harness/report.js";
import { serve } from "./harness/serve.js";
import { SCENARIOS } from "./scenarios/index.js";

/**
 * @param {string} scenario
 * @param {{options: import("./harness/options.js").Options, machine: object, folder: string}} run
 * @returns {Promise<number>} the exit status
 */
async function runScenario(scenario, { options, machine, folder }) {
  const began = new Date();
  const outcome = await SCENARIOS[scenario].run(options);
  const seconds = Math.round((Date.now() - began) / 1000);
  const date = began.toISOString();
  const markdown = `## ${scenario}\n\n${renderReport(outcome, machine, date)}`;
  console.log(`\n${markdown}`);

  const { versions, errors, data, tables } = outcome;
  const charts = (outcome.charts ?? []).filter(hasValues);
  const images = charts.map((chart) => {
    const file = `${chart.name.startsWith(scenario) ? "" : `${scenario}-`}${chart.name}.svg`;
    writeFileSync(join(folder, file), drawChart(chart));
    return `\n![${chart.title}](${file})\n`;
  });
  const record = { format: 2, scenario, date, seconds, machine, options, versions, errors, tables, charts, data };
  writeFileSync(join(folder, `${scenario}.md`), markdown + images.join(""));
  writeFileSync(join(folder, `${scenario}.json`), `${JSON.stringify(record, null, 2)}\n`);
  progress(`${scenario} took ${seconds} s. Its results are in ${folder}`);
  return errors.length > 0 ? 1 : 0;
}

/**
 * @param {unknown} error
 * @returns {number} the exit status
 */
function explain(error) {
  if (!(error instanceof Failure)) throw error;
  progress(`bench: ${error.message}`);
  return error.status;
}

/** @returns {Promise<number>} the exit status */
async function main() {
  const options = parseOptions(process.argv.slice(2));
  if (options.serve) await serve(options.scenarios[0], options.serve);
  const run = { options, machine: describeMachine(), folder: resultFolder(new Date().toISOString(), options.out) };
  if (options.target) {
    aimAt(options.target);
    const { host, relayPort } = options.target;
    const command = `npm run bench -- ${options.scenarios[0]} --serve PORT`;
    const backend = relayPort ? `127.0.0.1:${relayPort}` : `the backend that \`${command}\` starts`;
    progress(`Your router must send ${host} to ${backend}.`);
  }
  const statuses = [];
  for (const scenario of options.scenarios) {
    progress(`== ${scenario} (${statuses.length + 1} of ${options.scenarios.length}), ${options.size} size`);
    // One that cannot run does not cost the others their results.
    statuses.push(await runScenario(scenario, run).catch(explain));
  }
  return Math.max(...statuses);
}

process.exit(await main().catch(explain));

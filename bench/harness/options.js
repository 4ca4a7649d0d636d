import yargs from "yargs";
import { CONTENDERS } from "../contenders/index.js";
import { ROWS } from "../rows.js";
import { SCENARIOS } from "../scenarios/index.js";
import { Failure } from "./failure.js";

/**
 * @typedef {object} Options
 * @property {string[]} scenarios
 * @property {"tiny" | "quick" | "full"} size
 * @property {string} [out]
 * @property {string[]} rows
 * @property {string[]} contenders
 * @property {boolean} contendersNamed
 * @property {number} rounds
 * @property {number} memoryRounds
 * @property {number} seconds
 * @property {number} warmup
 * @property {number} tunnels
 * @property {number} routes
 * @property {number} gigabytes
 * @property {number} [profile]
 */

const NUMBERS = {
  rounds: { describe: "Interleaved rounds of each CPU measurement", default: 5, whole: true },
  "memory-rounds": { describe: "Rounds of each memory row", default: 1, whole: true },
  seconds: { describe: "Length of a round", default: 0.5 },
  warmup: { describe: "Seconds of load before the first round, for a contender with a JIT", default: 2 },
  tunnels: { describe: "Idle tunnels in the memory rows", default: 9000, whole: true },
  routes: { describe: "Routes in the routes scenario", default: 200_000, whole: true },
  gigabytes: { describe: "Size of a body in the streams scenario", default: 5 },
  profile: { describe: "In cost, print each contender's pids and hold the load for this many seconds" },
};

/**
 * @param {string} kind
 * @param {string | string[]} given names, which may be joined by commas
 * @param {object} table
 * @returns {string[]}
 */
function chooseFrom(kind, given, table) {
  const names = [given].flat().flatMap((list) => String(list).split(","));
  const unknown = names.find((name) => !Object.hasOwn(table, name));
  if (unknown === undefined) return [...new Set(names)];
  throw new Failure(`there is no ${kind} "${unknown}". Choose from ${Object.keys(table).join(", ")}.`, 2);
}

/**
 * @param {string[]} args
 * @returns {Options}
 */
export function parseOptions(args) {
  const scenarios = Object.entries(SCENARIOS).map(([name, { summary }]) => `  ${name}: ${summary}`);
  const parser = yargs(args)
    .usage(["npm run bench -- [scenario...] [options]", "", "Scenarios:", ...scenarios].join("\n"))
    .option("rows", { type: "string", describe: `Some of ${Object.keys(ROWS).join(", ")}` })
    .option("contenders", { type: "string", describe: `Some of ${Object.keys(CONTENDERS).join(", ")}` })
    .option("full", { type: "boolean", describe: "Every size, with more rounds" })
    .option("tiny", { type: "boolean", describe: "Only show that a scenario works", conflicts: "full" })
    .option("out", { type: "string", requiresArg: true, describe: "The folder for the results" })
    .version(false)
    .wrap(null)
    .strictOptions()
    .fail((message) => {
      throw new Failure(`${message}. See --help.`, 2);
    });
  for (const [name, option] of Object.entries(NUMBERS)) {
    parser.option(name, { type: "number", requiresArg: true, describe: option.describe, default: option.default });
  }
  const flags = parser.parseSync();
  for (const [name, { whole }] of Object.entries(NUMBERS)) {
    const value = flags[name];
    if (value === undefined || (value > 0 && (whole ? Number.isInteger : Number.isFinite)(value))) continue;
    throw new Failure(`--${name} takes one ${whole ? "whole " : ""}number above zero.`, 2);
  }
  const { rounds, memoryRounds, seconds, warmup, tunnels, routes, gigabytes, profile } = flags;
  return {
    scenarios: chooseFrom("scenario", flags._.length > 0 ? flags._ : "cost", SCENARIOS),
    size: flags.tiny ? "tiny" : flags.full ? "full" : "quick",
    out: flags.out,
    rows: chooseFrom("row", flags.rows ?? Object.keys(ROWS), ROWS),
    contenders: chooseFrom("contender", flags.contenders ?? Object.keys(CONTENDERS), CONTENDERS),
    contendersNamed: flags.contenders !== undefined,
    ...{ rounds, memoryRounds, seconds, warmup, tunnels, routes, gigabytes, profile },
  };
}

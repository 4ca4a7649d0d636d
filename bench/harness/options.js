import yargs from "yargs";
import { CONTENDERS } from "../contenders/index.js";
import { RELAYED } from "../contenders/target.js";
import { ROWS } from "../rows.js";
import { COMPARISONS, SCENARIOS } from "../scenarios/index.js";
import { CASES } from "../scenarios/latency.js";
import { Failure } from "./failure.js";
import { APPS } from "./serve.js";

/**
 * @typedef {object} Options
 * @property {string[]} scenarios
 * @property {"tiny" | "quick" | "full"} size
 * @property {import("../contenders/target.js").Aim} [target]
 * @property {string} [out]
 * @property {string[]} rows
 * @property {string[]} cases
 * @property {string[]} contenders
 * @property {boolean} contendersNamed
 * @property {number} rounds
 * @property {number} memoryRounds
 * @property {number} seconds
 * @property {number} warmup
 * @property {number} tunnels
 * @property {number} routes
 * @property {number} gigabytes
 * @property {number} websockets
 * @property {number} drain
 * @property {number} [peersTls]
 * @property {number} [serve]
 * @property {number} [profile]
 * @property {string} [perf]
 */

/** The defaults are for a tiny, a quick and a full run. */
const NUMBERS = {
  rounds: { describe: "Interleaved rounds of each CPU measurement", defaults: [2, 10, 26], whole: true },
  "memory-rounds": {
    describe: "Rounds of each memory row, and of the distant upload",
    defaults: [1, 1, 3],
    whole: true,
  },
  seconds: { describe: "Length of such a round", defaults: [0.02, 0.05, 0.05] },
  warmup: {
    describe: "Seconds of load before the first round, for a contender with a JIT",
    defaults: [0.02, 1.5, 2.5],
  },
  tunnels: {
    describe: "Tunnels, connections or stalled streams in the memory rows",
    defaults: [50, 3000, 9000],
    whole: true,
  },
  routes: { describe: "Routes in a large table", defaults: [100, 200_000, 200_000], whole: true },
  gigabytes: { describe: "Size of a body in the streams scenario", defaults: [0.002, 5, 5] },
  websockets: { describe: "WebSockets in deploy, upgrades and rolling", defaults: [40, 1000, 5000], whole: true },
  drain: { describe: "Seconds that a drain is given in those", defaults: [2, 10, 30] },
  "peers-tls": { describe: "In battle, the most TLS connections for any but native", defaults: [], whole: true },
  backend: {
    describe: "The port that a target routes to in battle and slam",
    defaults: [9100, 9100, 9100],
    whole: true,
  },
  serve: {
    describe: "Only run the scenario's backend, on this port, for a target to route to",
    defaults: [],
    whole: true,
  },
  profile: { describe: "In cost, print each contender's pids and hold the load for this many seconds", defaults: [] },
};
const NAMEABLE = Object.fromEntries(Object.entries(CONTENDERS).filter(([id]) => id !== "target"));
const SIZES = ["tiny", "quick", "full"];
/** One of each kind of set-up. */
const LATENCY_CASES = Object.fromEntries(CASES.map((which) => [which.name, which]));
const TINY_ROWS = ["http-log", "http-routes", "idle-tls"];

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
  const summaries = Object.entries(SCENARIOS).map(([name, { summary }]) => `  ${name}: ${summary}`);
  const parser = yargs(args)
    .usage(["npm run bench -- [scenario...] [options]", "", "Scenarios:", ...summaries].join("\n"))
    .option("rows", { type: "string", describe: `Some of ${Object.keys(ROWS).join(", ")}` })
    .option("cases", { type: "string", describe: `Of latency: some of ${Object.keys(LATENCY_CASES).join(", ")}` })
    .option("contenders", { type: "string", describe: `Some of ${Object.keys(NAMEABLE).join(", ")}` })
    .option("full", { type: "boolean", describe: "Every size, with more rounds" })
    .option("tiny", { type: "boolean", describe: "Only show that a scenario works", conflicts: "full" })
    .option("out", { type: "string", requiresArg: true, describe: "The folder for the results" })
    .option("perf", {
      type: "string",
      requiresArg: true,
      describe: "With --profile, write perf's record of each contender's worker to this folder",
      implies: "profile",
    })
    .option("target", {
      type: "string",
      requiresArg: true,
      describe: "Load a router of your own at this URL; give one http:// and one https:// for both",
      conflicts: "contenders",
    })
    .option("host", {
      type: "string",
      requiresArg: true,
      describe: "The Host to send to the target",
      implies: "target",
      defaultDescription: "the URL's",
    })
    .version(false)
    .wrap(null)
    .strictOptions()
    .fail((message) => {
      throw new Failure(`${message.replace(/\s+/g, " ")}. See --help.`, 2);
    });
  for (const [name, option] of Object.entries(NUMBERS)) {
    parser.option(name, {
      type: "number",
      requiresArg: true,
      describe: option.describe,
      defaultDescription: option.defaults[1]?.toString(),
    });
  }
  const flags = parser.parseSync();
  for (const [name, { whole }] of Object.entries(NUMBERS)) {
    const value = flags[name];
    if (value === undefined || (value > 0 && (whole ? Number.isInteger : Number.isFinite)(value))) continue;
    throw new Failure(`--${name} takes one ${whole ? "whole " : ""}number above zero.`, 2);
  }
  const size = flags.tiny ? "tiny" : flags.full ? "full" : "quick";
  const numbers = Object.entries(NUMBERS).map(([name, { defaults }]) => [
    name.replace(/-(\w)/, (_, letter) => letter.toUpperCase()),
    flags[name] ?? defaults[SIZES.indexOf(size)],
  ]);
  const target = flags.target === undefined ? undefined : parseTarget(flags);
  const scenarios = chooseScenarios(flags._, target !== undefined || flags.serve !== undefined);
  if (RELAYED.includes(scenarios[0])) {
    if (flags.serve) throw new Failure(`${scenarios[0]} starts its backend itself. Leave out --serve.`, 2);
    if (target) target.relayPort = Object.fromEntries(numbers).backend;
  }
  if (target?.addresses.length === 0 && scenarios.some((name) => name !== "cost")) {
    throw new Failure("only cost runs over TLS alone. Add a --target with an http:// URL.", 2);
  }
  return {
    scenarios,
    rows: chooseFrom("row", flags.rows ?? (flags.tiny ? TINY_ROWS : Object.keys(ROWS)), ROWS),
    cases: chooseFrom("case", flags.cases ?? Object.keys(LATENCY_CASES), LATENCY_CASES),
    contenders: target ? ["target"] : chooseFrom("contender", flags.contenders ?? Object.keys(NAMEABLE), NAMEABLE),
    contendersNamed: flags.contenders !== undefined || target !== undefined,
    ...{ size, target, out: [flags.out].flat().at(-1), perf: [flags.perf].flat().at(-1) },
    ...Object.fromEntries(numbers),
  };
}

/**
 * @param {{target: string | string[], host?: string}} flags
 * @returns {import("../contenders/target.js").Aim}
 */
function parseTarget({ target, host }) {
  const urls = [target].flat().map((text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (/^https?:$/.test(url?.protocol) && url.href === `${url.origin}/`) return url;
    throw new Failure(`--target takes a URL with no path, such as http://127.0.0.1:8080, and "${text}" is not one.`, 2);
  });
  const addressesOf = (scheme, usualPort) =>
    urls.filter(({ protocol }) => protocol === scheme).map((url) => `${url.hostname}:${url.port || usualPort}`);
  return {
    addresses: addressesOf("http:", 80),
    tlsAddresses: addressesOf("https:", 443),
    host: host ?? urls[0].hostname,
  };
}

/**
 * A user's router leads to one backend, so only scenarios that share one can run together.
 * @param {string[]} named
 * @param {boolean} hasOneBackend
 * @returns {string[]}
 */
function chooseScenarios(named, hasOneBackend) {
  const hasOwnBackend = (name) => name in APPS || RELAYED.includes(name);
  const usual = Object.keys(COMPARISONS).filter((name) => !hasOneBackend || !hasOwnBackend(name));
  const scenarios = chooseFrom("scenario", named.length > 0 ? named : usual, SCENARIOS);
  const loner = hasOneBackend && scenarios.length > 1 && scenarios.find(hasOwnBackend);
  if (loner) throw new Failure(`${loner} has a backend of its own. With --target or --serve, name it alone.`, 2);
  return scenarios;
}

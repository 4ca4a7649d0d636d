import { VERSION } from "#lib/version";
import { TRANSPORTS } from "../../testkit/index.js";
import { EDGES } from "../../testkit/limits/table.js";
import { runEdges } from "./edges.js";
import { DIMENSIONS, runGrowth } from "./growth/run.js";
import { PROCESS_LIMITS, runProcessLimits } from "./processes.js";

const KINDS = {
  edges: { parts: EDGES, run: runEdges },
  processes: { parts: PROCESS_LIMITS, run: runProcessLimits },
  growth: { parts: DIMENSIONS, run: runGrowth },
};

/** @type {import("../checks.js").Check} */
export const check = {
  parts: Object.entries(KINDS).flatMap(([kind, { parts }]) => [kind, ...Object.keys(parts)]),

  async run({ size, only = Object.keys(KINDS) }) {
    const wanted = size === "tiny" ? [TRANSPORTS.find(({ skip }) => !skip)] : TRANSPORTS;
    const transports = wanted.filter(({ skip }) => !skip).map(({ name }) => name);
    const errors = wanted.flatMap(({ name, skip }) => (skip ? `${name} was not checked: ${skip}` : []));
    const outcome = { tables: [], notes: [], versions: [`router2g ${VERSION}`], errors, data: {} };
    for (const [kind, { parts, run }] of Object.entries(KINDS)) {
      const names = Object.keys(parts).filter((name) => only.includes(kind) || only.includes(name));
      if (names.length === 0) continue;
      const chosen = names.map((name) => parts[name]);
      const result = await run(chosen, transports, size);
      for (const list of ["tables", "notes", "errors"]) outcome[list].push(...result[list]);
      outcome.data[kind] = result.data;
    }
    return outcome;
  },
};

import { availableParallelism } from "node:os";
import { progress } from "../../bench/harness/progress.js";
import { whole } from "../../bench/harness/report.js";
import { fuzzScript } from "./engine/supervisor.js";
import { fuzzNative, NATIVE_PARTS } from "./native.js";
import { GUIDES } from "./parts.js";

const PARTS = [...Object.keys(GUIDES), ...NATIVE_PARTS];
const CPU_SECONDS = { tiny: 3, usual: 600, full: 3600 };

/**
 * @param {string} part
 * @param {import("./engine/supervisor.js").Result} result
 * @returns {string[]}
 */
function rowOf(part, { cpuSeconds, runs, edges, unreached, corpus, findings }) {
  const reached = unreached ? `${whole(edges)} of ${whole(edges + unreached.length)}` : whole(edges);
  return [part, whole(cpuSeconds), whole(runs), reached, whole(corpus), String(findings.length)];
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: PARTS,

  async run({ only = PARTS, size, seconds = CPU_SECONDS[size], seed, out }) {
    const waiting = [...only];
    const results = {};
    const errors = [];
    const work = async () => {
      for (let part; (part = waiting.shift());) {
        progress(`fuzzing ${part} for ${seconds} s of CPU time`);
        try {
          const fuzz = NATIVE_PARTS.includes(part) ? fuzzNative : fuzzScript;
          results[part] = await fuzz(part, { seconds, seed, out });
          errors.push(...results[part].findings.map((finding) => `${part}: ${finding}`));
        } catch (error) {
          errors.push(`${part} could not run: ${error.message}`);
        }
      }
    };
    await Promise.all(Array.from({ length: availableParallelism() }, work));

    const rows = only.filter((part) => results[part]).map((part) => rowOf(part, results[part]));
    const head = ["Part", "CPU seconds", "Inputs", "Branches taken", "Corpus", "Findings"];
    const versions = Object.values(results).map(({ version }) => version);
    return { tables: [{ title: "Fuzzing", rows: [head, ...rows] }], versions, errors, data: results };
  },
};

import { whole } from "../../bench/harness/report.js";
import { firstErrors, lengthenTimeouts, PARTS, VERSIONS } from "../load/platform.js";
import { Soak } from "./soak.js";
import { ALLOWANCE } from "./verdict.js";

const USUAL_SECONDS = 1800;
const TINY_SECONDS = 3;
/** On each transport, in the usual time. */
const MESSAGES = { tiny: 1e7, usual: 1e8, full: 1e9 };
const MEASURES = Object.keys(ALLOWANCE);

/** @type {(soak: Soak) => {title: string, rows: string[][]}[]} */
function tablesOf({ transport, outcomes, samples }) {
  const inMiB = (size) => (size === undefined ? "–" : (size / 1024).toFixed(1));
  const cellOf = (reading) => [reading.descriptors, ...MEASURES.map((measure) => inMiB(reading[measure]))].join(" / ");
  const head = ["When", "Second", "Messages", ...Object.keys(samples[0]?.readings ?? {})];
  const rows = samples.map(({ name, seconds, messages, readings }) => [
    ...[name, whole(seconds), whole(messages)],
    ...Object.values(readings).map(cellOf),
  ]);
  return [
    { title: `Traffic on the ${transport} transport`, rows: outcomes.rows() },
    { title: `Descriptors / MiB of ${MEASURES.join(" / ")}, on the ${transport} transport`, rows: [head, ...rows] },
  ];
}

/** @type {(soak: Soak) => string} */
function summaryOf({ transport, outcomes }) {
  return (
    `On the ${transport} transport: ${whole(outcomes.messages)} messages, each checked on the way there and on the way back, ` +
    `in ${whole(outcomes.count("WebSocket"))} WebSockets; ${whole(outcomes.count("request"))} requests with ` +
    `${whole(Math.round(outcomes.bodyBytes / 2 ** 20))} MiB of bodies; ${whole(outcomes.count("route"))} routes that came and went; ` +
    `${whole(outcomes.failures.length)} failures.`
  );
}

/** @type {(soak: Soak) => string} */
function allowanceOf({ gauge, size }) {
  if (!size.judgesMemory) return "So short a run does not judge memory.";
  const allowances = MEASURES.map((measure) => `${ALLOWANCE[measure] / 1024} MiB (${measure})`).join(", ");
  const caveat = gauge.seesMalloc
    ? ""
    : " What malloc holds was not measured: that takes `cc` and glibc 2.33 or later.";
  return `Between the two quiet points a process may gain ${allowances}.${caveat}`;
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: PARTS,
  async run({ size, seed, only = PARTS, seconds = size === "tiny" ? TINY_SECONDS : USUAL_SECONDS }, scope) {
    lengthenTimeouts(scope);
    const goal = Math.ceil((MESSAGES[size] * seconds) / USUAL_SECONDS);
    const judgesMemory = size !== "tiny";
    const soaks = only.map((transport) => new Soak(transport, { seconds, goal, seed, judgesMemory }));
    await Promise.all(soaks.map((soak) => soak.run(scope)));
    return {
      tables: soaks.flatMap(tablesOf),
      notes: [...soaks.map(summaryOf), allowanceOf(soaks[0])],
      versions: VERSIONS,
      errors: soaks.flatMap(({ transport, errors }) => firstErrors(transport, errors)),
      data: Object.fromEntries(soaks.map(({ transport, outcomes, samples }) => [transport, { ...outcomes, samples }])),
    };
  },
};

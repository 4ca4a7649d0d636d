import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./tools.js";

/**
 * What a scenario returns.
 * @typedef {object} Outcome
 * @property {{title: string, rows: string[][]}[]} tables the first row of each is its head
 * @property {import("./chart.js").Chart[]} [charts]
 * @property {string[]} [notes] paragraphs that follow the tables
 * @property {string[]} versions
 * @property {string[]} errors
 * @property {object} data every sample, for the JSON file
 */

/**
 * @param {number | undefined} value
 * @returns {string} three significant digits, or all the whole ones
 */
export function figure(value) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  return size >= 99.95 ? whole(value) : value.toFixed(size >= 9.995 ? 1 : 2);
}

/** @type {(count: number) => string} */
export const whole = (count) => Math.round(count).toLocaleString("en-US");

/**
 * @param {import("./statistics.js").Summary | undefined} summary
 * @returns {string}
 */
export function withSpread(summary) {
  if (!summary || summary.samples.length === 1) return figure(summary?.median);
  return `${figure(summary.median)} (${figure(summary.min)}–${figure(summary.max)})`;
}

/**
 * @param {number | undefined} ratio
 * @returns {string}
 */
export function times(ratio) {
  return Number.isFinite(ratio) ? `${ratio.toFixed(2)}×` : "–";
}

/**
 * @param {import("./statistics.js").Ratio | undefined} ratio
 * @returns {string}
 */
export function withInterval(ratio) {
  if (ratio?.low === undefined) return times(ratio?.median);
  return `${times(ratio.median)} (${ratio.low.toFixed(2)}–${ratio.high.toFixed(2)})`;
}

/**
 * @param {string[][]} rows
 * @returns {string} Markdown that also lines up on a terminal
 */
function renderTable([head, ...body]) {
  const widths = head.map((_, column) => Math.max(3, ...[head, ...body].map((row) => row[column].length)));
  const rule = widths.map((width, column) => (column === 0 ? "-".repeat(width) : ":".padStart(width, "-")));
  const pad = (cell, column) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column]));
  return [head, rule, ...body].map((row) => `| ${row.map(pad).join(" | ")} |`).join("\n");
}

/**
 * @param {Outcome} outcome
 * @param {import("./machine.js").Machine} machine
 * @param {string} date
 * @param {string} [allWell] what it says if there are no errors
 * @returns {string}
 */
export function renderReport(
  { tables, notes = [], versions, errors },
  machine,
  date,
  allWell = "No reply was wrong or missing.",
) {
  const { cpu, cores, memoryGiB, kernel, node } = machine;
  const paragraphs = [
    ...tables.filter(({ rows }) => rows.length > 1).map(({ title, rows }) => `${title}\n\n${renderTable(rows)}`),
    ...notes,
    errors.length > 0 ? `Errors:\n\n${errors.map((line) => `- ${line}`).join("\n")}` : allWell,
    `${[...new Set(versions)].join("; ")}.\n` +
      `${cpu}, ${cores} cores, ${memoryGiB} GiB, Linux ${kernel}, Node ${node}; ${date.slice(0, 10)}.`,
  ];
  return `${paragraphs.join("\n\n")}\n`;
}

/**
 * @param {string} date
 * @param {string} [given]
 * @param {"bench" | "prove"} [owner]
 * @returns {string} a folder that exists
 */
export function resultFolder(date, given, owner = "bench") {
  const chosen = given ?? join(ROOT, owner, "results", date.slice(0, 19).replaceAll(":", ""));
  mkdirSync(chosen, { recursive: true });
  return chosen;
}

import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { progress } from "../../bench/harness/progress.js";
import { figure } from "../../bench/harness/report.js";
import { loggedFaults } from "../logged-faults.js";
import { Scope } from "../../testkit/scope.js";
import { Meter } from "./meter.js";
import { settingsWithoutCase } from "../../testkit/limits/table.js";
import { assertSays, KIB, PLAIN } from "../../testkit/limits/edge.js";
import { inStep, startRouter } from "../../testkit/limits/step.js";

/** `late` is beyond a timeout's own time, and leaves room for a busy machine. */
const CAPS = { past: { late: 2500, cpu: 1000 }, far: { cpu: 2500, memory: 96 * KIB } };
/** A worker reads its clock once for a batch, so a wait can begin a little before the client's does. */
const EARLIEST = 0.95;
/** A pause of the machine can make a client miss a deadline, and cannot make it meet one. */
const TRIES_IN_TIME = 3;
const WARNING_EVERY_MS = 10_100;

/** @typedef {import("../../testkit/limits/edge.js").Edge} Edge */

async function tryUnder(run, edge) {
  for (let left = edge.time ? TRIES_IN_TIME : 1; ;) {
    try {
      return await run(edge.under);
    } catch (error) {
      if (--left === 0) throw error;
    }
  }
}

async function tryPast(run, { past, says, warning, time = 0 }, daemon) {
  const fits = (line) => Object.entries(warning).every(([key, value]) => line[key] === value);
  if (warning) await delay(Math.max((daemon.logs.findLast(fits)?.time ?? 0) + WARNING_EVERY_MS - Date.now(), 0));
  return run(async (step) => {
    const { result, wall, cpu } = await daemon.meter.measure(() => past(step));
    assertSays(result, says);
    if (warning) await step.line(warning);
    assert.ok(wall >= time * EARLIEST, `it came after only ${figure(wall)} ms`);
    return { said: warning ? `${result.trim()}; log: ${warning.limit ?? warning.msg}` : result, wall, cpu };
  });
}

async function tryFar(run, { far }, daemon) {
  const { cpu, memory } = await run((step) => daemon.meter.measure(() => far(step)));
  return { cpu, memory };
}

function excessesOf({ title, past, far }, { time = 0, memory = CAPS.far.memory }) {
  return [
    past?.wall > time + CAPS.past.late && `past: it came after ${figure(past.wall)} ms`,
    past?.cpu > CAPS.past.cpu && `past: it took ${figure(past.cpu)} ms of CPU`,
    far?.cpu > CAPS.far.cpu && `far: it took ${figure(far.cpu)} ms of CPU`,
    far?.memory > memory && `far: it took ${figure(far.memory / KIB)} MiB`,
  ].flatMap((excess) => (excess ? `${title}, ${excess}` : []));
}

/** @returns {Promise<{title: string, errors: string[], past?: object, far?: object}>} */
async function tryEdge(daemon, edge, downstream) {
  const result = { title: `${edge.name}${edge.downstreams ? `, ${downstream.name}` : ""}`, errors: [] };
  await daemon.configure(edge);
  const run = (work) => inStep(daemon, edge, downstream, work);
  for (const [side, attempt] of Object.entries({ under: tryUnder, past: tryPast, far: tryFar })) {
    try {
      result[side] = await attempt(run, edge, daemon);
    } catch (error) {
      result.errors.push(`${result.title}, ${side}: ${error.message.split("\n")[0]}`);
    }
  }
  return result;
}

async function tryGroup(scope, transport, edges, size) {
  const daemon = await startRouter(scope, transport);
  daemon.meter = await Meter.of(daemon);
  const results = [];
  const some = (all) => (size === "tiny" ? all.slice(0, 1) : all);
  for (const edge of some(edges)) {
    for (const downstream of some(edge.downstreams ?? [PLAIN])) {
      const result = await tryEdge(daemon, edge, downstream);
      if (size !== "tiny") result.errors.push(...excessesOf(result, edge));
      progress(`${transport}: ${result.errors.join("\n  ") || result.title}`);
      results.push(result);
    }
  }
  const errors = results.flatMap((result) => result.errors);
  if (`${(await Meter.of(daemon)).pids}` !== `${daemon.meter.pids}`) errors.push("a process was replaced");
  errors.push(...loggedFaults("the router", daemon, ({ msg }) => /reload/.test(msg)));
  return { results, errors: errors.map((error) => `${transport}: ${error}`) };
}

/** Each group has a router of its own, which knows nothing of another's routes. */
async function tryTransport(transport, groups, size) {
  const runs = [];
  for (const edges of groups) runs.push(await Scope.use((scope) => tryGroup(scope, transport, edges, size)));
  return { transport, results: runs.flatMap((run) => run.results), errors: runs.flatMap((run) => run.errors) };
}

function tableOf({ transport, results }) {
  const head = ["Limit", "Just past it, the router says", "After, ms", "Far past it: CPU, ms", "Memory, MiB"];
  const rows = results.map(({ title, past, far }) => [
    title,
    past?.said ?? "FAILED",
    ...[past?.wall, far?.cpu, far?.memory / KIB].map(figure),
  ]);
  return { title: `Edges, on the ${transport} transport`, rows: [head, ...rows] };
}

/**
 * @param {Edge[][]} groups
 * @param {string[]} transports
 * @param {import("../options.js").Options["size"]} size a tiny run tries the first of each group, under no caps
 * @returns {Promise<Omit<import("../checks.js").Outcome, "versions">>}
 */
export async function runEdges(groups, transports, size) {
  const runs = await Promise.all(transports.map((name) => tryTransport(name, groups, size)));
  const uncovered = settingsWithoutCase().map((key) => `${key} has no case: add one in testkit/limits/`);
  const { past, far } = CAPS;
  const caps =
    `A refusal may take ${past.cpu} ms of CPU, and come ${past.late / 1000} s late. ` +
    `Far past a limit the router may use ${figure(far.cpu)} ms and ${far.memory / KIB} MiB.`;
  const errors = [...uncovered, ...runs.flatMap((run) => run.errors)];
  return { tables: runs.map(tableOf), notes: size === "tiny" ? [] : [caps], errors, data: runs };
}

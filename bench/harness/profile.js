import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { progress } from "./progress.js";
import { run } from "./tools.js";
import { microsecondsBetween, threadTimes } from "./usage.js";

/** Makes the Node programs that start from now on tell perf the names of their compiled functions. */
export function nameCompiledCode() {
  process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} --perf-basic-prof`;
}

/**
 * @param {import("./testbed.js").Proxy} proxy one that has been under load
 * @returns {number} the pid of its worker
 */
function busiestOf(proxy) {
  const timeOf = (pid) => microsecondsBetween(new Map(), threadTimes([pid]));
  return proxy.pids().toSorted((a, b) => timeOf(b) - timeOf(a))[0];
}

/**
 * @param {import("./testbed.js").Proxy} proxy
 * @returns {string} its pids, and which of them is the worker
 */
export function describePids(proxy) {
  return `pids ${proxy.pids().join(",")}, busiest ${busiestOf(proxy)}`;
}

/**
 * @param {import("./testbed.js").Proxy} proxy
 * @param {number} seconds
 * @param {string} folder
 */
export async function recordWorker(proxy, seconds, folder) {
  const pid = busiestOf(proxy);
  if (pid === undefined) return;
  mkdirSync(folder, { recursive: true });
  const file = join(folder, `${proxy.name.toLowerCase().replace(/\W+/g, "-")}.data`);
  await run("perf", ["record", "-g", "-o", file, "-p", String(pid), "--", "sleep", String(seconds)]);
  progress(`  perf report --no-children -g none -i ${file}`);
}

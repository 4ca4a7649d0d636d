// What the kernel says that processes have used.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

/**
 * @param {string} path
 * @returns {string} empty if the process or thread has ended
 */
function readProc(path) {
  try {
    return readFileSync(`/proc/${path}`, "utf8");
  } catch (error) {
    if (error.code === "ENOENT" || error.code === "ESRCH") return "";
    throw error;
  }
}

/**
 * @param {string} stat the text of /proc/PID/stat, where the name may hold spaces and brackets
 * @returns {number | undefined} the process group, unless the process has ended
 */
export function liveGroupOf(stat) {
  const [state, , group] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return group === undefined || state === "Z" ? undefined : Number(group);
}

/**
 * @param {number} group
 * @returns {number[]}
 */
export function pidsInGroup(group) {
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  return pids.filter((pid) => liveGroupOf(readProc(`${pid}/stat`)) === group).map(Number);
}

/**
 * Read from the scheduler's clock; /proc/PID/stat counts in ticks of 10 ms.
 * @param {number[]} pids
 * @returns {Map<string, number>} each thread's run time in nanoseconds
 */
export function threadTimes(pids) {
  const threads = pids.flatMap((pid) => readdirSync(`/proc/${pid}/task`).map((thread) => `${pid}/task/${thread}`));
  const times = threads.map((thread) => [thread, parseInt(readProc(`${thread}/schedstat`))]);
  return new Map(times.filter(([, time]) => !Number.isNaN(time)));
}

/**
 * @param {Map<string, number>} before
 * @param {Map<string, number>} after
 * @returns {number | undefined} nothing if a thread ended in between, since its share is then unknown
 */
export function microsecondsBetween(before, after) {
  if ([...before.keys()].some((thread) => !after.has(thread))) return undefined;
  return [...after].reduce((sum, [thread, time]) => sum + time - (before.get(thread) ?? 0), 0) / 1000;
}

/**
 * @param {string} text
 * @param {string} name
 * @returns {number} KB
 */
export function sizeIn(text, name) {
  return Number(new RegExp(`^${name}:\\s+(\\d+) kB`, "m").exec(text)?.[1]);
}

/**
 * @param {number[]} pids
 * @returns {{pss: number, rss: number}} their sums, in KB
 */
export function memoryOf(pids) {
  const rollups = pids.map((pid) => readProc(`${pid}/smaps_rollup`));
  const total = (name) => rollups.reduce((sum, rollup) => sum + sizeIn(rollup, name), 0);
  return { pss: total("Pss"), rss: total("Rss") };
}

/**
 * Makes `peakRss` start again from the present size.
 * @param {number} pid
 */
export function resetPeakRss(pid) {
  writeFileSync(`/proc/${pid}/clear_refs`, "5");
}

/**
 * @param {number} pid
 * @returns {number} the kernel's high-water mark in KB, which misses no spike
 */
export function peakRss(pid) {
  return sizeIn(readProc(`${pid}/status`), "VmHWM");
}

// What the kernel says that processes have used.
import { closeSync, existsSync, openSync, readdirSync, readFileSync, readSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Failure } from "./failure.js";

/** The share of a core from which it counts as fully used. */
const SATURATED = 0.85;

/**
 * @param {string} path
 * @returns {string} empty if the process or thread has ended
 */
export function readProc(path) {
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
 * @param {number[]} pids
 * @returns {number} how many files they have open
 */
export function descriptorsOf(pids) {
  return pids.reduce((sum, pid) => sum + readdirSync(`/proc/${pid}/fd`).length, 0);
}

function threadsOf(pid) {
  try {
    return readdirSync(`/proc/${pid}/task`).map((thread) => `${pid}/task/${thread}`);
  } catch {
    throw new Failure(`process ${pid} ended while it was being measured. Look for the cause in the kernel's log.`);
  }
}

/**
 * Read from the scheduler's clock; /proc/PID/stat counts in ticks of 10 ms.
 * @param {number[]} pids
 * @returns {Map<string, number>} each thread's run time in nanoseconds
 */
export function threadTimes(pids) {
  const threads = pids.flatMap(threadsOf);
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

/**
 * @param {number} port
 * @returns {number} the sockets that listen on it
 */
export function listenersOn(port) {
  const local = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
  return ["tcp", "tcp6"].flatMap(listeningAddresses).filter((address) => address.endsWith(local)).length;
}

/** Listeners come first in the table, and the rest of it may take seconds to read. */
function listeningAddresses(table) {
  if (!existsSync(`/proc/net/${table}`)) return [];
  const file = openSync(`/proc/net/${table}`, "r");
  const buffer = Buffer.alloc(4096);
  let text = "";
  for (let length = 1; length > 0 && !/^ *\d+: \S+ \S+ (?!0A)\w\w /m.test(text);) {
    length = readSync(file, buffer);
    text += buffer.toString("latin1", 0, length);
  }
  closeSync(file);
  return Array.from(text.matchAll(/^ *\d+: (\S+) \S+ 0A /gm), (match) => match[1]);
}

/**
 * @param {{proxy?: number, load?: number, backend?: number}} shares CPU time over elapsed time: 1 is a whole core
 * @param {number} [cores]
 * @returns {"proxy" | "load generator" | "backend" | "none"} which one set the pace
 */
export function limitOf({ proxy, load, backend }, cores = availableParallelism()) {
  [proxy, load, backend] = [proxy, load, backend].map((share) => share || 0);
  const isMachineFull = proxy + load + backend >= SATURATED * cores;
  if (proxy >= SATURATED || (isMachineFull && proxy >= load + backend)) return "proxy";
  // These two share a core.
  if (load + backend >= SATURATED) return load >= backend ? "load generator" : "backend";
  return "none";
}

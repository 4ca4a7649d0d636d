import { existsSync, readFileSync } from "node:fs";
import { cpus, release, totalmem } from "node:os";
import { Failure } from "./failure.js";

/** For listeners, logs, pipes and idle connections to backends. */
const SPARE_FILES = 600;

/** @typedef {{cpu: string, cores: number, memoryGiB: number, kernel: string, node: string}} Machine */

/**
 * @param {string} list as in "0-3,8"
 * @returns {number[]}
 */
export function parseCpuList(list) {
  return list.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, step) => first + step);
  });
}

/** @returns {number[]} */
function allowedCpus() {
  return parseCpuList(/^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync("/proc/self/status", "utf8"))[1]);
}

/**
 * Two threads of one physical core slow each other, so they are the last choice.
 * @returns {{proxy: number, load: number}}
 */
export function chooseCores() {
  const [load, ...others] = allowedCpus();
  if (others.length === 0) throw new Failure("two cores are needed: one for the proxy, one for the load.");
  const topology = `/sys/devices/system/cpu/cpu${load}/topology/thread_siblings_list`;
  const siblings = existsSync(topology) ? parseCpuList(readFileSync(topology, "utf8")) : [];
  return { load, proxy: others.find((cpu) => !siblings.includes(cpu)) ?? others[0] };
}

/**
 * Node raises its own limit to the hard one, and children inherit that.
 * @returns {number}
 */
export function openFileLimit() {
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? Infinity);
}

/** @returns {Machine} */
export function describeMachine() {
  if (!existsSync("/proc/self/schedstat") || !existsSync("/proc/self/smaps_rollup")) {
    throw new Failure("CPU time and memory are read from /proc, which needs Linux 4.14 or later with schedstat.");
  }
  return {
    cpu: cpus()[0].model.trim(),
    cores: allowedCpus().length,
    memoryGiB: Math.round(totalmem() / 2 ** 30),
    kernel: release(),
    node: process.versions.node,
  };
}

/**
 * @param {number} connections
 * @returns {number} the open files that a proxy's process needs to hold them
 */
export function filesFor(connections) {
  return 2 * connections + SPARE_FILES;
}

/** @returns {{files: number, ports: number, freeMB: number}} */
function room() {
  const [first, last] = readFileSync("/proc/sys/net/ipv4/ip_local_port_range", "utf8").split(/\s+/).map(Number);
  const freeMB = Number(/^MemAvailable:\s+(\d+)/m.exec(readFileSync("/proc/meminfo", "utf8"))[1]) / 1024;
  return { files: openFileLimit(), ports: last - first + 1, freeMB };
}

/**
 * @param {{connections: number, workers?: number, backends?: number, memoryMB?: number}} needs each backend has a
 *   range of ephemeral ports to itself, and there is taken to be one for each worker
 * @param {ReturnType<typeof room>} [available]
 * @throws {Failure} that says what is short
 */
export function checkRoom({ connections, workers = 1, backends = workers, memoryMB = 0 }, available = room()) {
  const files = filesFor(Math.ceil(connections / workers));
  const ports = Math.ceil(connections / backends);
  const shortages = [
    files > available.files &&
      `${files} open files in a process, and the limit is ${available.files}: raise it with ulimit -Hn`,
    ports > available.ports &&
      `${ports} ephemeral ports, and there are ${available.ports}: widen net.ipv4.ip_local_port_range`,
    memoryMB > available.freeMB &&
      `${Math.ceil(memoryMB)} MB of memory, and ${Math.floor(available.freeMB)} MB is free: stop other programs`,
  ].filter(Boolean);
  if (shortages.length === 0) return;
  throw new Failure(`${connections} connections need ${shortages.join(";\nand ")}, or run a smaller size.`);
}

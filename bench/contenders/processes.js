import { filesFor, openFileLimit } from "../harness/machine.js";

/** The kernel spreads connections over a port's listeners by a hash, so some get more than their share. */
const UNEVENNESS = 1.15;

/**
 * @param {import("../harness/testbed.js").Site} site
 * @returns {number} the connections that one of its workers may have to hold
 */
export function shareOfWorker({ connections, workers }) {
  if (workers === 1) return connections;
  const most = Math.floor((openFileLimit() - filesFor(0)) / 2);
  return Math.min(connections, most, Math.ceil((connections / workers) * UNEVENNESS) + 500);
}

/**
 * A threaded proxy runs as one process, with no more threads than cores: HAProxy's spin when they share one. If one
 * process could not open enough files, several share its ports.
 * @param {import("../harness/testbed.js").Site} site
 * @returns {{processes: number, threads: number, connections: number}} the last two for each process
 */
export function layoutOf(site) {
  const { connections, workers } = site;
  if (filesFor(connections) <= openFileLimit())
    return { processes: 1, threads: Math.min(workers, site.cores), connections };
  return { processes: workers, threads: 1, connections: shareOfWorker(site) };
}

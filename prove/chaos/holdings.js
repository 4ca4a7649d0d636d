import { readFile } from "node:fs/promises";
import { openSockets } from "../../testkit/processes.js";

/** The kernel's table can skip a line while other sockets come and go. */
const READINGS = 3;
const LINE = /^ *\d+: \S+ ([0-9A-F]{8}):\S+(?: +\S+){6} +([1-9]\d*) /gm;

/** @type {(hex: string) => string} as a little-endian machine writes it */
const addressOf = (hex) => Buffer.from(hex, "hex").reverse().join(".");

/**
 * Asks the kernel, so that the router is not the witness for its own losses.
 * @param {number} pid a process that is frozen
 * @returns {Promise<Set<string>>} the addresses at the other ends of its connections
 */
export async function peersOf(pid) {
  const sockets = new Set(openSockets(pid));
  const peers = new Set();
  for (let reading = 0; reading < READINGS; reading++) {
    for (const [, peer, inode] of (await readFile("/proc/net/tcp", "latin1")).matchAll(LINE)) {
      if (sockets.has(`socket:[${inode}]`)) peers.add(addressOf(peer));
    }
  }
  return peers;
}

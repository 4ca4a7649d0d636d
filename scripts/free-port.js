// Ports for programs that must be told one before they bind it.
import { randomInt } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import net from "node:net";
import { constants } from "node:os";

const RANGE_FILE = "/proc/sys/net/ipv4/ip_local_port_range";
const FIRST_EPHEMERAL = existsSync(RANGE_FILE) ? parseInt(readFileSync(RANGE_FILE, "latin1")) : 32_768;
/** The kernel gives these to nobody who has not asked for one by its number, unless its range leaves no such room. */
const [LOWEST, ABOVE_HIGHEST] = FIRST_EPHEMERAL > 12_000 ? [10_000, FIRST_EPHEMERAL] : [2000, 10_000];

const claims = [];

/** Keeps other callers off a port for as long as this process lives, by a name in Linux's abstract namespace. */
function claim(port) {
  const handle = net._createServerHandle(`\0router2g-port-${port}`, -1, -1);
  if (typeof handle === "number") return handle !== -constants.errno.EADDRINUSE;
  claims.push(handle);
  return true;
}

/** @returns {{port: number, handle: {close(done?: () => void): void}}} a port of loopback, bound and not listened on */
export function bindFreePort() {
  for (;;) {
    const port = randomInt(LOWEST, ABOVE_HIGHEST);
    if (!claim(port)) continue;
    const handle = net._createServerHandle("127.0.0.1", port, 4);
    if (typeof handle === "number") continue;
    // libuv keeps the news that a port is taken until the socket is next used.
    if (handle.getsockname({}) === 0) return { port, handle };
    handle.close();
  }
}

/** @returns {Promise<number>} */
export async function freePort() {
  const { port, handle } = bindFreePort();
  await new Promise((resolve) => handle.close(resolve));
  return port;
}

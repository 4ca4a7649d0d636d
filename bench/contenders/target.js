import { isIPv6 } from "node:net";
import { join } from "node:path";
import { BENCH } from "../harness/tools.js";

/**
 * A router of the user's own.
 * @typedef {object} Aim
 * @property {string[]} addresses
 * @property {string[]} tlsAddresses
 * @property {string} host
 * @property {{host: string, port: number}} backend where it sends that host's requests
 */

/** @type {Aim} */
let aim;
/** @type {import("../harness/program.js").Program | undefined} */
let relay;

/**
 * @param {Aim} chosen
 * @returns {string} what the user must have set up
 */
export function aimAt(chosen) {
  aim = chosen;
  const { host, port } = aim.backend;
  return `Your router must send ${aim.host} to ${isIPv6(host) ? `[${host}]` : host}:${port}, where the harness starts each scenario's backend.`;
}

/** @type {import("./index.js").Contender} */
export const target = {
  name: "target",
  jit: true,
  unmeasured: true,

  async install() {
    return `the target is at ${[...aim.addresses, ...aim.tlsAddresses].join(", ")}, and reaches the backend through a relay`;
  },

  async start(site, testbed) {
    await relay?.stop();
    const plan = JSON.stringify({ listen: aim.backend, backends: site.backends });
    relay = testbed.launchBackend([process.execPath, join(BENCH, "contenders/target-relay.js"), plan], false);
    await relay.untilLine((line) => line === "ready");
    Object.assign(site, { addresses: aim.addresses, tlsAddresses: aim.tlsAddresses, host: aim.host });
  },
};

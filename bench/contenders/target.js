import { join } from "node:path";
import { BENCH } from "../harness/tools.js";

/** These count what their backend serves, so they start it themselves, and it is reached through a relay. */
export const RELAYED = ["battle", "slam"];

/**
 * A router of the user's own, with its backend behind it.
 * @typedef {object} Aim
 * @property {string[]} addresses
 * @property {string[]} tlsAddresses
 * @property {string} host
 * @property {number} [relayPort]
 */

/** @type {Aim} */
let aim;

/** @param {Aim} chosen */
export function aimAt(chosen) {
  aim = chosen;
}

/** @type {import("./index.js").Contender} */
export const target = {
  name: "target",
  jit: true,
  unmeasured: true,

  async install() {
    return `the target is ${aim.host} at ${[...aim.addresses, ...aim.tlsAddresses].join(", ")}`;
  },

  async start(site, testbed) {
    const { relayPort, ...where } = aim;
    Object.assign(site, where);
    if (!relayPort) return;
    const plan = JSON.stringify({ listen: { host: "127.0.0.1", port: relayPort }, backends: site.backends });
    const relay = testbed.launchBackend([process.execPath, join(BENCH, "contenders/target-relay.js"), plan], false);
    await relay.untilLine((line) => line === "ready");
  },
};

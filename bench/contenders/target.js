/**
 * A router of the user's own, with its backend behind it.
 * @typedef {object} Aim
 * @property {string[]} addresses
 * @property {string[]} tlsAddresses
 * @property {string} host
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

  async start(site) {
    Object.assign(site, aim);
  },
};

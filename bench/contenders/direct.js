/** @type {import("./index.js").Contender} The control: load goes straight to the backends. */
export const direct = {
  name: "no proxy",
  jit: false,
  unmeasured: true,

  async install() {},

  async start(site) {
    site.addresses = site.backends;
    site.tlsAddresses = [];
  },
};

import { freePorts } from "../harness/program.js";
import { httpProxy } from "./http-proxy.js";
import { nginx } from "./nginx.js";

/** @type {import("./index.js").Contender} Stands in for the stack that router2g replaces: nginx, then a Node router. */
export const twoHop = {
  name: "two-hop (stand-in)",
  jit: true,

  async install() {
    await Promise.all([nginx.install(), httpProxy.install()]);
    return "two-hop is nginx in front of http-proxy, a stand-in for the stack that router2g replaces";
  },

  async start(site) {
    // A port for each backend, so that this hop has as many ephemeral ports as the next.
    const ports = await freePorts(site.backends.length);
    // The second hop holds the routes, and the first writes the log.
    await httpProxy.start({ ...site, ports, tlsPort: undefined, accessLog: undefined });
    await nginx.start({ ...site, routes: 0, backends: ports.map((port) => `127.0.0.1:${port}`) });
  },
};

import { join } from "node:path";
import { fromDebian, run } from "../harness/tools.js";
import { layoutOf } from "./processes.js";
import { writeConfiguration } from "./template.js";

/** @returns {Promise<{program: string, env?: object}>} */
async function locate() {
  if (process.env.BENCH_HAPROXY) return { program: process.env.BENCH_HAPROXY };
  const { root, env } = await fromDebian("haproxy");
  return { program: join(root, "usr/sbin/haproxy"), env };
}

/** @type {import("./index.js").Contender} */
export const haproxy = {
  name: "HAProxy",
  jit: false,

  async install() {
    const { program, env } = await locate();
    const { stdout } = await run(program, ["-vv"], { env: { ...process.env, ...env } });
    const library = /Running on \w+ version : (\S+ \S+)/.exec(stdout)?.[1];
    return `HAProxy ${/version ([\d.]+)/.exec(stdout)?.[1]} (${library})`;
  },

  async start(site) {
    const { program, env } = await locate();
    const layout = layoutOf(site);
    const file = writeConfiguration("haproxy.cfg", { ...site, ...layout });
    for (let count = 1; count <= layout.processes; count++) {
      await site.launch([program, "-db", "-f", file], env).untilListening(site.tlsPort, count);
    }
  },
};

import { join } from "node:path";
import { fromDebian, run } from "../harness/tools.js";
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
    const server = site.launch([program, "-db", "-f", writeConfiguration("haproxy.cfg", site)], env);
    await server.untilListening(site.port);
    return server;
  },
};

import { join } from "node:path";
import { fromCondaForge, run } from "../harness/tools.js";
import { writeConfiguration } from "./template.js";

/** @returns {Promise<string>} */
async function program() {
  return process.env.BENCH_NGINX ?? join(await fromCondaForge("nginx"), "sbin/nginx");
}

/** @type {import("./index.js").Contender} */
export const nginx = {
  name: "nginx",
  jit: false,

  async install() {
    const { stderr } = await run(await program(), ["-V"]);
    const library = /running with ([^ ]+ [^ )]+)/.exec(stderr) ?? /built with ([^ ]+ \S+)/.exec(stderr);
    const notes = [library?.[1], stderr.includes("--with-debug") && "a --with-debug build"];
    return `nginx ${/nginx\/(\S+)/.exec(stderr)?.[1]} (${notes.filter(Boolean).join(", ")})`;
  },

  async start(site) {
    // nginx closes idle connections once fewer than a sixteenth of its slots are free.
    const file = writeConfiguration("nginx.conf", { ...site, slots: Math.ceil(site.connections * 2.15) });
    // Started by root, nginx would switch to a user and group that the system may not have.
    const user = process.getuid() === 0 ? ["-g", "user root;"] : [];
    const server = site.launch([await program(), "-p", site.folder, "-e", "stderr", "-c", file, ...user]);
    await server.untilListening(site.port);
    return server;
  },
};

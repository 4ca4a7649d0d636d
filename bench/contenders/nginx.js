import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fromCondaForge, run } from "../harness/tools.js";
import { idleRoutes } from "./idle-routes.js";
import { shareOfWorker } from "./processes.js";
import { writeConfiguration } from "./template.js";

/** What a stream may upload ahead of the backend, for each tuning. */
const WINDOWS = { upload: "256k", distant: "8m" };

/** @returns {Promise<string>} */
async function program() {
  return process.env.BENCH_NGINX ?? join(await fromCondaForge("nginx"), "sbin/nginx");
}

/**
 * @param {{isUpgradable?: boolean, drainMs?: number}} [options] only as a daemon does nginx replace its binary
 * @returns {import("./index.js").Contender}
 */
export const nginxWith = ({ isUpgradable = false, drainMs } = {}) => ({
  name: "nginx",
  jit: false,

  async install() {
    const { stderr } = await run(await program(), ["-V"]);
    const library = /running with ([^ ]+ [^ )]+)/.exec(stderr) ?? /built with ([^ ]+ \S+)/.exec(stderr);
    const notes = [library?.[1], stderr.includes("--with-debug") && "a --with-debug build"];
    return `nginx ${/nginx\/(\S+)/.exec(stderr)?.[1]} (${notes.filter(Boolean).join(", ")})`;
  },

  async start(site) {
    const routes = [...idleRoutes(site.routes), { host: site.host, address: "app" }];
    writeFileSync(join(site.folder, "routes.map"), routes.map(({ host, address }) => `${host} ${address};\n`).join(""));
    const file = writeConfiguration("nginx.conf", {
      ...site,
      isUpgradable,
      drainMs,
      daemon: isUpgradable ? "on" : "off",
      // nginx closes idle connections once fewer than a sixteenth of its slots are free.
      slots: Math.ceil(shareOfWorker(site) * 2.15),
      window: WINDOWS[site.tuning],
      upstream: site.routes ? "$endpoint" : "app",
      reuseport: site.workers > 1 ? " reuseport" : "",
      log: site.accessLog ? `"${site.accessLog}" fields buffer=64k flush=1s` : "off",
    });
    // Started by root, nginx would switch to a user and group that the system may not have.
    const user = process.getuid() === 0 ? ["-g", "user root;"] : [];
    const server = site.launch([await program(), "-p", site.folder, "-e", "stderr", "-c", file, ...user]);
    const pidFile = join(site.folder, "nginx.pid");
    if (isUpgradable) await server.followDaemon(() => existsSync(pidFile) && Number(readFileSync(pidFile, "utf8")));
    await server.untilListening(site.port);
    await server.untilProcesses(1 + site.workers);
  },
});

export const nginx = nginxWith();

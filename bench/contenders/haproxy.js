import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { fromDebian, run } from "../harness/tools.js";
import { idleRoutes } from "./idle-routes.js";
import { layoutOf } from "./processes.js";
import { writeConfiguration } from "./template.js";

/** conda-forge has no HAProxy, and an older system's own is years behind. */
const SUITE = "trixie";
/** The newest long-term branch that this harness knows of. */
const CURRENT = 3.2;
/** Its manual asks for a close-spread-time below hard-stop-after. */
const SPREAD_SHARE = 0.9;
/** These halve what an upload over HTTP/2 costs. A download costs least with the defaults. */
const TUNINGS = {
  upload: { bufferSize: 256 << 10, window: 256 << 10 },
  distant: { bufferSize: 256 << 10, window: 8 << 20 },
};

/** @type {Promise<string[]> | undefined} */
let located;

/** @returns {Promise<string[]>} the command that runs it */
function locate() {
  if (process.env.BENCH_HAPROXY) return Promise.resolve([process.env.BENCH_HAPROXY]);
  return (located ??= fromDebian("haproxy", SUITE).catch((error) => {
    if (!(error instanceof Failure)) throw error;
    progress(`Debian ${SUITE}'s HAProxy could not be had (${error.message}), so the system's is used`);
    return fromDebian("haproxy");
  }));
}

/**
 * On a reload the master executes its own first argument, which must therefore bring the loader with it.
 * @param {string} folder
 * @returns {Promise<string[]>} the command that runs it in master-worker mode
 */
async function masterWorker(folder) {
  const command = await locate();
  const flags = ["-W", "-p", join(folder, "haproxy.pid")];
  if (!command.includes("--library-path")) return [...command, ...flags];
  const words = command.map((word) => `'${word.replaceAll("'", "'\\''")}'`).toSpliced(-1, 0, '--argv0 "$0"');
  const script = join(folder, "haproxy");
  writeFileSync(script, `#!/bin/sh\nexec ${words.join(" ")} "$@"\n`, { mode: 0o755 });
  return [script, ...flags];
}

/**
 * @param {{isUpgradable?: boolean, drainMs?: number}} [options]
 * @returns {import("./index.js").Contender}
 */
export const haproxyWith = ({ isUpgradable = false, drainMs } = {}) => ({
  name: "HAProxy",
  jit: false,

  async install() {
    const [program, ...args] = await locate();
    const { stdout } = await run(program, [...args, "-vv"]);
    const version = /version ([\d.]+)/.exec(stdout)?.[1];
    const library = /Running on \w+ version : (\S+ \S+)/.exec(stdout)?.[1];
    const age = parseFloat(version) < CURRENT ? `, older than the ${CURRENT} long-term branch` : "";
    return `HAProxy ${version} (${library}${age})`;
  },

  async start(site) {
    const hosts = [...idleRoutes(site.routes).map(({ host }) => host), site.host];
    writeFileSync(join(site.folder, "routes.map"), hosts.map((host) => `${host} app\n`).join(""));
    const layout = layoutOf(site);
    const stopping = { isUpgradable, drainMs, spreadMs: Math.round(drainMs * SPREAD_SHARE) };
    const values = { ...site, ...layout, ...stopping, ...TUNINGS[site.tuning], oneRoute: !site.routes };
    const file = writeConfiguration("haproxy.cfg", values);
    // HAProxy opens no log file itself.
    const redirect = site.accessLog ? ["sh", "-c", 'exec "$@" >>"$0"', site.accessLog] : [];
    const command = [...redirect, ...(await (isUpgradable ? masterWorker(site.folder) : locate())), "-db", "-f", file];
    for (let count = 1; count <= layout.processes; count++) {
      const server = site.launch(command);
      await server.untilListening(site.hitchPort ?? site.tlsPort, count);
      if (isUpgradable) await server.untilProcesses(2);
    }
  },
});

export const haproxy = haproxyWith();

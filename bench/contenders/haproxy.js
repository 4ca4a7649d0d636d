import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fromDebian } from "../harness/debian.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { run } from "../harness/tools.js";
import { idleRoutes } from "./idle-routes.js";
import { layoutOf } from "./processes.js";
import { writeConfiguration } from "./template.js";

/** conda-forge has no HAProxy, and an older system's own is years behind. */
const SUITE = "trixie";
/** The newest long-term branch that this harness knows of. */
const CURRENT = 3.2;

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

/** @type {import("./index.js").Contender} */
export const haproxy = {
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
    const file = writeConfiguration("haproxy.cfg", { ...site, ...layout, oneRoute: !site.routes });
    // HAProxy opens no log file itself.
    const redirect = site.accessLog ? ["sh", "-c", 'exec "$@" >>"$0"', site.accessLog] : [];
    const command = [...redirect, ...(await locate()), "-db", "-f", file];
    for (let count = 1; count <= layout.processes; count++) {
      await site.launch(command).untilListening(site.hitchPort ?? site.tlsPort, count);
    }
  },
};

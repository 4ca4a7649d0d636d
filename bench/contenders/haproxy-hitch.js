import { freePorts } from "../harness/program.js";
import { fromDebian, run } from "../harness/tools.js";
import { haproxy } from "./haproxy.js";
import { writeConfiguration } from "./template.js";

/** @returns {Promise<string[]>} the command that runs hitch */
async function locate() {
  return process.env.BENCH_HITCH ? [process.env.BENCH_HITCH] : fromDebian("hitch");
}

/** @type {import("./index.js").Contender} hitch ends TLS. Plain connections go straight to HAProxy. */
export const haproxyBehindHitch = {
  name: "HAProxy behind hitch",
  jit: false,

  async install() {
    const [program, ...args] = await locate();
    const { stdout } = await run(program, [...args, "--version"]);
    return `${stdout.trim()} in front of ${await haproxy.install()}`;
  },

  async start(site) {
    const [hitchPort, unusedPort] = await freePorts(2);
    await haproxy.start({ ...site, hitchPort, tlsPort: unusedPort });
    // hitch refuses to work as root.
    const file = writeConfiguration("hitch.conf", { ...site, hitchPort, user: process.getuid() === 0 && "nobody" });
    const hitch = site.launch([...(await locate()), `--config=${file}`]);
    await hitch.untilListening(site.tlsPort);
    await hitch.untilProcesses(1 + site.workers);
  },
};

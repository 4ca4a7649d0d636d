// How each proxy is upgraded and stopped, in the way that its manual gives.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { haproxyWith } from "../contenders/haproxy.js";
import { nginxWith } from "../contenders/nginx.js";
import { command, router2g, statusOf } from "../contenders/router2g.js";
import { Failure } from "../harness/failure.js";
import { holdsWithin } from "./waiting.js";
import { WORKERS } from "./programs.js";

/**
 * @typedef {object} Operator
 * @property {(drainMs?: number) => import("../contenders/index.js").Contender} contender with that long to be rid of
 *   its connections, or with no deadline
 * @property {(proxy: import("../harness/testbed.js").Proxy) => Promise<number[]>} replaceable its processes, but for a
 *   supervisor that is meant to outlast an upgrade
 * @property {(proxy: import("../harness/testbed.js").Proxy) => Promise<unknown>} upgrade
 * @property {(proxy: import("../harness/testbed.js").Proxy) => Promise<unknown>} stop only asks
 * @property {boolean} [alwaysEnds] whether a stop cannot be without a deadline
 */

const masterOf = ({ site }, file) => Number(readFileSync(join(site.folder, file), "utf8"));

/**
 * @param {import("../harness/testbed.js").Proxy} proxy
 * @param {number} wanted
 * @param {() => void} begin
 */
async function untilNewProcesses(proxy, wanted, begin) {
  const old = proxy.pids();
  begin();
  if (await holdsWithin(() => proxy.pids().filter((pid) => !old.includes(pid)).length >= wanted)) return;
  throw new Failure(`${proxy.name} started no new processes. Leave it out with --contenders.`);
}

/**
 * @param {"native" | "portable"} transport
 * @returns {Operator}
 */
function router2gOperator(transport) {
  return {
    alwaysEnds: true,
    contender: (drainMs) =>
      router2g(transport, drainMs && { config: { drain_timeout: `${drainMs}ms`, upgrade: { deadline: "0s" } } }),
    async replaceable(proxy) {
      const { keeper } = await statusOf(proxy);
      return proxy.pids().filter((pid) => pid !== keeper.pid);
    },
    upgrade: async (proxy) => JSON.parse(await command(proxy, "upgrade", "--json")),
    stop: async (proxy) => process.kill((await statusOf(proxy)).keeper.pid, "SIGTERM"),
  };
}

/** @type {Record<string, Operator>} */
export const OPERATORS = {
  native: router2gOperator("native"),
  portable: router2gOperator("portable"),

  nginx: {
    contender: (drainMs) => nginxWith({ isUpgradable: true, drainMs }),
    replaceable: async (proxy) => proxy.pids(),
    async upgrade(proxy) {
      const master = masterOf(proxy, "nginx.pid");
      await untilNewProcesses(proxy, 1 + WORKERS, () => process.kill(master, "SIGUSR2"));
      process.kill(master, "SIGWINCH");
      process.kill(master, "SIGQUIT");
    },
    stop: async (proxy) => process.kill(masterOf(proxy, "nginx.pid"), "SIGQUIT"),
  },

  haproxy: {
    contender: (drainMs) => haproxyWith({ isUpgradable: true, drainMs }),
    replaceable: async (proxy) => proxy.pids().filter((pid) => pid !== masterOf(proxy, "haproxy.pid")),
    upgrade: (proxy) => untilNewProcesses(proxy, 1, () => process.kill(masterOf(proxy, "haproxy.pid"), "SIGUSR2")),
    stop: async (proxy) => process.kill(masterOf(proxy, "haproxy.pid"), "SIGUSR1"),
  },
};

/**
 * @param {string} scenario
 * @param {string[]} ids
 * @param {string[]} able
 */
export function requireAble(scenario, ids, able) {
  const other = ids.find((id) => !able.includes(id));
  if (other) throw new Failure(`${scenario} cannot run ${other}. Choose --contenders from ${able.join(", ")}.`, 2);
}

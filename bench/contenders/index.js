import { Failure } from "../harness/failure.js";
import { caddy } from "./caddy.js";
import { haproxy } from "./haproxy.js";
import { httpProxy } from "./http-proxy.js";
import { nginx } from "./nginx.js";
import { router2g } from "./router2g.js";

/**
 * @typedef {object} Contender
 * @property {string} name
 * @property {boolean} jit whether it needs the long warm-up
 * @property {boolean} [guest] whether it runs only in rows that list it, unless `--contenders` names it
 * @property {() => Promise<string>} install does so if need be, and returns a description of the version
 * @property {(site: import("../harness/testbed.js").Site) => Promise<import("../harness/program.js").Program>} start
 *   resolves once it serves
 */

/** @type {Record<string, Contender>} */
export const CONTENDERS = {
  native: router2g("native"),
  portable: router2g("portable"),
  nginx,
  haproxy,
  caddy,
  "http-proxy": httpProxy,
  // Another checkout's launcher, to see what a change costs.
  ...(process.env.BENCH_BASELINE && {
    baseline: { ...router2g("native", { program: process.env.BENCH_BASELINE }), name: "router2g baseline" },
  }),
};

/**
 * @param {string[]} ids
 * @returns {Promise<string[]>} their versions
 */
export async function installContenders(ids) {
  const versions = [];
  for (const id of ids) {
    try {
      versions.push(await CONTENDERS[id].install());
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      throw new Failure(`${id} could not be set up: ${error.message}.\nMend that, or leave it out with --contenders.`);
    }
  }
  return versions;
}

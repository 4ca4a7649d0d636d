import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import { CONTENDERS } from "../contenders/index.js";
import { Failure } from "../harness/failure.js";
import { BENCH, fromNpm } from "../harness/tools.js";
import { microsecondsBetween, threadTimes } from "../harness/usage.js";

/** How long a connection may hang before it counts as failed. */
const TIMEOUT_MS = 10_000;
/** Neither tool has a flag for the Host, so the proxy routes its own address. */
const HOST = "127.0.0.1";

/**
 * @typedef {object} Observation
 * @property {Record<string, number>} errors counts by cause
 * @property {number} seconds
 * @property {number} [proxyMicroseconds]
 * @property {{proxy?: number, load?: number, backend?: number}} shares of a core
 * @property {Record<string, number>} served what the app counted meanwhile
 */

/**
 * @param {"thor" | "slam"} tool
 * @returns {Promise<string>} its version
 */
export async function installTool(tool) {
  return `${tool} ${JSON.parse(readFileSync(join(await fromNpm(), tool, "package.json"), "utf8")).version}`;
}

/**
 * A tool that connects anew for each operation leaves sockets in TIME_WAIT faster than they expire.
 * @param {number} connections
 * @throws {Failure} if they could use up the ephemeral ports
 */
export function checkPortReuse(connections) {
  const setting = (name) => readFileSync(`/proc/sys/net/ipv4/${name}`, "utf8").trim().split(/\s+/).map(Number);
  const [first, last] = setting("ip_local_port_range");
  if (connections < last - first || (setting("tcp_tw_reuse")[0] !== 0 && setting("tcp_timestamps")[0] !== 0)) return;
  throw new Failure(
    `${connections} connections would leave all ${last - first + 1} ephemeral ports in TIME_WAIT.\n` +
      "Restore the defaults, net.ipv4.tcp_tw_reuse=2 and net.ipv4.tcp_timestamps=1, or run a smaller size.",
  );
}

/** A contender with a Node app of its own behind it. Nothing is pinned: one core would not do for the tool. */
export class Stage {
  /** @type {import("../harness/testbed.js").Proxy} */
  proxy;
  timeoutMs = TIMEOUT_MS;
  #testbed;
  /** @type {import("../harness/program.js").MeasuredProgram} */
  #app;

  /**
   * @param {import("../harness/testbed.js").Testbed} testbed
   * @param {string} id the contender
   * @param {"echo" | "shop"} app
   * @param {number} connections the most that will be open at once
   * @returns {Promise<Stage>}
   */
  static async start(testbed, id, app, connections) {
    const stage = new Stage();
    stage.#testbed = testbed;
    const flags = CONTENDERS[id].unmeasured ? [] : ["--proxied"];
    stage.#app = testbed.launch("the backend", [process.execPath, join(BENCH, `apps/${app}.js`), ...flags]);
    testbed.backends = [`${HOST}:${JSON.parse(await stage.#app.nextLine()).port}`];
    stage.proxy = await testbed.startProxy(id, { connections, pinned: false, host: HOST });
    return stage;
  }

  /**
   * @param {"thor" | "slam"} tool
   * @param {(string | number)[]} args
   * @param {string} url with one of the site's addresses
   * @param {object} [env]
   * @returns {Promise<Observation>} with the figures of the tool's observer
   */
  async observe(tool, args, url, env) {
    const pids = { proxy: this.proxy.pids(), backend: this.#app.pids() };
    const countsBefore = await this.#counts();
    const before = { proxy: threadTimes(pids.proxy), backend: threadTimes(pids.backend) };
    const command = [process.execPath, join(BENCH, `tools/${tool}.js`), ...args.map(String), this.#withHost(url)];
    const settings = { BENCH_TIMEOUT_MS: this.timeoutMs, BENCH_ADDRESS: bareHostOf(url) };
    const program = this.#testbed.launch(tool, command, { env: { ...settings, ...env } });
    const line = await program.nextLine((text) => text.startsWith('{"observed"'));
    const { microseconds, ...observed } = JSON.parse(line).observed;
    const usedBy = (part, now) => (now.length > 0 ? microsecondsBetween(before[part], threadTimes(now)) : undefined);
    const proxyMicroseconds = usedBy("proxy", this.proxy.pids());
    const used = { proxy: proxyMicroseconds, load: microseconds, backend: usedBy("backend", pids.backend) };
    await program.stop();
    const counts = await this.#counts();
    return {
      ...observed,
      proxyMicroseconds,
      shares: mapValues(used, (time) => (time === undefined ? undefined : time / 1e6 / observed.seconds)),
      served: mapValues(counts, (count, name) => count - countsBefore[name]),
    };
  }

  /**
   * @param {string} url
   * @returns {string} with the name that the site routes, which address.cjs resolves to the URL's own host
   */
  #withHost(url) {
    const hostname = bareHostOf(`http://${this.proxy.site.host}`);
    return isIP(hostname) ? url : Object.assign(new URL(url), { hostname }).href;
  }

  /** @returns {Promise<Record<string, number>>} */
  async #counts() {
    this.#app.say("count");
    return JSON.parse(await this.#app.nextLine());
  }
}

function bareHostOf(url) {
  return new URL(url).hostname.replace(/^\[|\]$/g, "");
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));
}

/**
 * @param {Record<string, number>} errors
 * @returns {string[]} a line for each cause
 */
export function describeErrors(errors) {
  return Object.entries(errors).map(([cause, count]) => `${count} × ${cause}`);
}

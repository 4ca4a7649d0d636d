import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { descriptorsOf, sizeIn } from "../../bench/harness/usage.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { eventually } from "../../testkit/waiting.js";

const PROBE = fileURLToPath(new URL("probe.cjs", import.meta.url));
const COUNTER = fileURLToPath(new URL("allocated.c", import.meta.url));

/**
 * Memory is in KiB, after a full collection.
 * @typedef {object} Reading
 * @property {number} descriptors
 * @property {number} objects JavaScript's, with their buffers
 * @property {number} [allocated] by malloc
 * @property {number} resident anonymous memory
 */

/** Reads what the processes of a router hold. The router must be started with `env`. */
export class Gauge {
  #directory = temporaryDirectory();
  env = { NODE_OPTIONS: `--expose-gc --require=${JSON.stringify(PROBE)}`, SOAK_GAUGE: this.#directory };
  /** It takes a C compiler, and glibc 2.33 or later. */
  seesMalloc =
    spawnSync("cc", ["-shared", "-fPIC", COUNTER, "-o", join(this.#directory, "allocated.node")]).status === 0;
  /** @type {Record<string, number>} by role */
  pids = {};

  /** @param {import("../load/platform.js").Platform["daemon"]} daemon */
  async attach(daemon) {
    const { keeper, master, workers } = await daemon.status();
    const numbered = workers.map(({ pid }, index) => [`worker ${index + 1}`, pid]);
    this.pids = { keeper: keeper.pid, master: master.pid, ...Object.fromEntries(numbered) };
  }

  /** @returns {Record<string, number>} */
  descriptors() {
    return Object.fromEntries(Object.entries(this.pids).map(([role, pid]) => [role, descriptorsOf([pid])]));
  }

  /** @returns {Promise<Record<string, Reading>>} */
  async read() {
    const readRole = async ([role, pid]) => [role, await this.#readOne(pid)];
    return Object.fromEntries(await Promise.all(Object.entries(this.pids).map(readRole)));
  }

  /** @type {(pid: number) => Promise<Reading>} */
  async #readOne(pid) {
    const file = join(this.#directory, String(pid));
    process.kill(pid, "SIGURG");
    await eventually(() => existsSync(file), `process ${pid} to collect its garbage`);
    const sizes = Object.entries(JSON.parse(readFileSync(file, "latin1")));
    rmSync(file);
    return {
      descriptors: descriptorsOf([pid]),
      ...Object.fromEntries(sizes.map(([measure, bytes]) => [measure, Math.round(bytes / 1024)])),
      resident: sizeIn(readFileSync(`/proc/${pid}/status`, "latin1"), "RssAnon"),
    };
  }
}

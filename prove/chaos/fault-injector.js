import { setTimeout as delay } from "node:timers/promises";
import { liveGroupOf, pidsInGroup, readProc } from "../../bench/harness/usage.js";
import { isAlive } from "../../testkit/processes.js";
import { eventually } from "../../testkit/waiting.js";
import { peersOf } from "./holdings.js";

/**
 * @typedef {object} Death
 * @property {number} step
 * @property {number} from when the process was last seen to run
 * @property {Set<string>} [clients] the addresses whose connections a worker held
 * @property {string} [app] an app's address
 * @property {number} [until] when the app was seen to be gone
 */

/** Freezes and kills, and keeps the record of what each victim held. */
export class FaultInjector {
  /** @type {Death[]} */
  deaths = [];
  /** The router's processes whose death was meant. */
  killed = new Set();
  step = 0;
  #daemon;
  #leaders;

  /**
   * @param {import("../load/platform.js").Platform["daemon"]} daemon
   * @param {{pid: number}[]} others that the check started, each in a process group of its own
   */
  constructor(daemon, others) {
    this.#daemon = daemon;
    this.#leaders = [daemon, ...others];
  }

  /** @returns {number[]} of every generation, whether they serve yet or not */
  get workers() {
    return pidsInGroup(this.#daemon.pid).filter((pid) => readProc(`${pid}/cmdline`).includes("/worker.cjs"));
  }

  /** @type {(pid: number, meanwhile: () => Promise<unknown>) => Promise<void>} */
  async freeze(pid, meanwhile) {
    this.#signal(pid, "SIGSTOP");
    try {
      await eventually(() => !isAlive(pid) || /\) T /.test(readProc(`${pid}/stat`)), `process ${pid} to freeze`);
      await meanwhile();
    } finally {
      this.#signal(pid, "SIGCONT");
    }
  }

  /** @type {(pid: number, meanwhile: () => Promise<unknown>) => Promise<void>} The router may kill it as hung. */
  async freezeWorker(pid, meanwhile) {
    const from = performance.now();
    await this.freeze(pid, async () => {
      if (!isAlive(pid)) return;
      const [clients] = await Promise.all([peersOf(pid), meanwhile()]);
      const wasHung = this.#daemon.logs.some((line) => line.pid === pid && /has hung/.test(line.msg));
      if (wasHung) this.#note(pid, { from, clients });
    });
  }

  /** @param {number} pid is frozen first, so that what it holds can be read exactly */
  async killWorker(pid) {
    const from = performance.now();
    await this.freeze(pid, async () => {
      if (!isAlive(pid)) return;
      this.#note(pid, { from, clients: await peersOf(pid) });
      await this.#kill(pid);
    });
  }

  /** @param {number} pid holds no traffic, so its death excuses nothing */
  async killMaster(pid) {
    this.killed.add(pid);
    await this.#kill(pid);
  }

  /** @type {(app: import("../load/apps.js").App, downMs: number) => Promise<void>} */
  async killApp(app, downMs) {
    const from = performance.now();
    await app.kill();
    this.deaths.push({ step: this.step, app: app.address, from, until: performance.now() });
    await delay(downMs);
    await app.start();
  }

  /** @type {(pid: number, death: Omit<Death, "step">) => void} */
  #note(pid, death) {
    this.killed.add(pid);
    this.deaths.push({ step: this.step, ...death });
  }

  /** @param {number} pid */
  async #kill(pid) {
    this.#signal(pid, "SIGKILL");
    await eventually(() => !isAlive(pid), `process ${pid} to die`);
  }

  /** @type {(pid: number, name: string) => void} An old worker may leave at any moment, and its pid go to a stranger. */
  #signal(pid, name) {
    const group = liveGroupOf(readProc(`${pid}/stat`));
    if (!this.#leaders.some((leader) => leader.pid === group)) return;
    try {
      process.kill(pid, name);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
}

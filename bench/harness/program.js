import { setTimeout as sleep } from "node:timers/promises";
import { stripVTControlCharacters } from "node:util";
import { freePort } from "../../scripts/free-port.js";
import { Program } from "../../testkit/processes.js";
import { eventually, within } from "../../testkit/waiting.js";
import { Failure } from "./failure.js";
import { listenersOn, pidsInGroup } from "./usage.js";

const START_TIMEOUT = 30_000;
const STOP_TIMEOUT = 5000;

/** A program whose process group is measured. It may be pinned to a core, and its output is not kept. */
export class MeasuredProgram extends Program {
  #ended = new Promise((resolve) => this.child.on("close", resolve));
  #lastLine = "";

  /**
   * @param {string} name
   * @param {string[]} command
   * @param {{core?: number, env?: object}} [options]
   */
  constructor(name, command, { core, env } = {}) {
    // The kernel tells the program if the harness dies with no chance to clean up.
    const args = ["--pdeathsig", "TERM", ...(core === undefined ? [] : ["taskset", "-c", String(core)]), ...command];
    // The whole environment, so that NODE_OPTIONS can start a profiler.
    super("setpriv", args, { env: { ...process.env, ...env }, stdin: "pipe", keepsOutput: false });
    this.name = name;
    // After a write to a program that has died, its end is what gets reported.
    this.child.stdin.on("error", () => {});
    for (const lines of Object.values(this.lines)) {
      lines.on("line", (line) => (this.#lastLine = line.trim() || this.#lastLine));
    }
  }

  /** @returns {number[]} */
  pids() {
    const pids = pidsInGroup(this.group);
    if (pids.length === 0) throw this.#failure("ended");
    return pids;
  }

  /** @param {() => number | undefined} readPid of a program that makes itself a daemon, in a new group */
  async followDaemon(readPid) {
    await this.#until(() => readPid() > 0);
    this.group = readPid();
  }

  /** @param {string} line */
  say(line) {
    this.child.stdin.write(`${line}\n`);
  }

  /** @type {(wanted?: (line: string) => boolean) => Promise<string>} the next such line of standard output */
  nextLine(wanted = () => true) {
    return new Promise((resolve, reject) => {
      const onLine = (line) => {
        if (!wanted(line)) return;
        this.lines.stdout.off("line", onLine);
        resolve(line);
      };
      this.lines.stdout.on("line", onLine);
      this.#ended.then(() => reject(this.#failure("ended")));
    });
  }

  /** @param {(line: string) => boolean} saysReady */
  untilLine(saysReady) {
    return this.#started(within(this.nextLine(saysReady), this.name, START_TIMEOUT));
  }

  /** @type {(port: number, listeners?: number) => Promise<void>} `listeners` is for processes that share the port */
  untilListening(port, listeners = 1) {
    return this.#until(() => listenersOn(port) >= listeners);
  }

  /** @param {number} count */
  untilProcesses(count) {
    return this.#until(() => this.pids().length >= count);
  }

  /** Asks first, so that a profiler inside the program can write its file. */
  async stop() {
    if (this.group === this.pid) this.signal("SIGTERM");
    else this.killGroup();
    await Promise.race([this.#ended, sleep(STOP_TIMEOUT, undefined, { ref: false })]);
    await this.close();
  }

  #until(isReady) {
    const probe = () => isReady() || (this.isClosed && Promise.reject(this.#failure("did not start")));
    return this.#started(eventually(probe, this.name, START_TIMEOUT));
  }

  async #started(wait) {
    await wait.catch((error) => Promise.reject(error instanceof Failure ? error : this.#failure("did not start")));
  }

  #failure(what) {
    const last = stripVTControlCharacters(this.#lastLine || this.stderr.trim()) || "none";
    return new Failure(`${this.name} ${what}. Its last output: ${last}`);
  }
}

/** @type {(count: number) => Promise<number[]>} */
export const freePorts = (count) => Promise.all(Array.from({ length: count }, freePort));

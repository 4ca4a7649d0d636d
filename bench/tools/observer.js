// thor and slam round their figures and overlook failures. Each runs unchanged inside an observer, which reads the
// samples that its workers send, and has those workers load a check of every reply.
import cluster from "node:cluster";
import { createRequire } from "node:module";
import { microsecondsBetween, threadTimes } from "../harness/usage.js";

const require = createRequire(import.meta.url);

export class Observer {
  /** @type {Record<string, number>} Counts by cause. */
  #errors = {};
  #start = { time: performance.now(), threads: new Map() };

  /**
   * @param {string} cause
   * @param {number} [count]
   */
  fail(cause, count = 1) {
    this.#errors[cause] = count + (this.#errors[cause] ?? 0);
  }

  startClock() {
    this.#start = { time: performance.now(), threads: toolThreads() };
  }

  /**
   * Runs the tool on this process's arguments. When it exits, one line of JSON has the figures.
   * @param {{tool: string, check: string, onMessage: (message: object) => void, figures: () => object}} parts
   */
  run({ tool, check, onMessage, figures }) {
    const preloads = ["./address.cjs", check].map((file) => `--require=${require.resolve(file)}`);
    cluster.setupPrimary({ execArgv: ["--no-deprecation", ...preloads] });
    cluster.on("message", (_worker, message) => onMessage(message));
    cluster.on("exit", () => {
      this.fail("a worker of the load generator ended");
      process.exit(1);
    });
    process.on("exit", () => {
      const seconds = (performance.now() - this.#start.time) / 1000;
      const microseconds = microsecondsBetween(this.#start.threads, toolThreads());
      const observed = { ...figures(), seconds, microseconds, errors: this.#errors };
      // slam leaves its last line open.
      console.log(`\n${JSON.stringify({ observed })}`);
    });
    require(tool);
  }
}

function toolThreads() {
  const workers = Object.values(cluster.workers).filter((worker) => !worker.isDead());
  return threadTimes([process.pid, ...workers.map((worker) => worker.process.pid)]);
}

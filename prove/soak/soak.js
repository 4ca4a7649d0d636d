import { truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { progress } from "../../bench/harness/progress.js";
import { whole } from "../../bench/harness/report.js";
import { startBus } from "../../testkit/bus.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { describe, Outcomes } from "../../testkit/load/outcomes.js";
import { Random } from "../../testkit/random.js";
import { eventually } from "../../testkit/waiting.js";
import { Load } from "../load/load.js";
import { complaintsOf, startPlatform } from "../load/platform.js";
import { Gauge } from "./gauge.js";
import { fillHistories } from "./histories.js";
import { keptDescriptors, keptMemory } from "./verdict.js";

/** The first is the warm-up. A reading follows each. */
const STAGES = 10;
/** The clients are this far ahead of the even pace, so that the last message is in before the time is up. */
const HEADROOM = 1.1;
/** A run goes on past a failure, to show how common it is. So many mean that the router is broken. */
const MOST_FAILURES = 100;
const PROGRESS_MS = 30_000;
/** Past `timeouts.backend_idle`, and the 30 s for which a closing connection may linger. */
const SETTLING_MS = 60_000;

/** @typedef {{name: string, seconds: number, messages: number, readings: import("./verdict.js").Readings}} Sample */

/** One router's soak. */
export class Soak {
  outcomes = new Outcomes((failure) => progress(`${this.transport}: ${describe(failure)}`));
  gauge = new Gauge();
  /** @type {Sample[]} */
  samples = [];
  errors = [];
  #accessLog = join(temporaryDirectory(), "access.log");
  #began = performance.now();
  #platform;

  /**
   * @param {string} transport
   * @param {{seconds: number, goal: number, seed: number, judgesMemory: boolean}} size it goes on past `seconds`
   *   until `goal` messages are in
   */
  constructor(transport, size) {
    this.transport = transport;
    this.size = size;
  }

  /** @param {import("../../testkit/scope.js").Scope} scope */
  async run(scope) {
    const { transport, outcomes, gauge } = this;
    const nats = [(await startBus(scope)).url];
    const settings = { access_log: this.#accessLog, hung_worker_time: "5m" };
    this.#platform = await startPlatform(scope, { transport, nats, settings, env: gauge.env });
    await gauge.attach(this.#platform.daemon);
    const timer = setInterval(() => this.#tell("so far"), PROGRESS_MS);
    await this.#soak().catch((error) => this.errors.push(error.message));
    clearInterval(timer);
    this.errors.unshift(...complaintsOf(this.#platform), ...outcomes.failures.map(describe));
  }

  async #soak() {
    const start = await this.#sample("before any traffic");
    await this.#underLoad("warm-up", 1, 1);
    if (this.size.judgesMemory) await fillHistories(this.#platform);
    const warm = await this.#settle("quiet, after the warm-up", start);
    await this.#underLoad("soak", 2, STAGES);
    const end = await this.#settle("quiet, at the end", start);
    if (this.size.judgesMemory) this.errors.push(...keptMemory(warm.readings, end.readings));
  }

  get #elapsed() {
    return (performance.now() - this.#began) / 1000;
  }

  get #isBroken() {
    return this.outcomes.failures.length >= MOST_FAILURES;
  }

  /** @type {(name: string, firstStage: number, lastStage: number) => Promise<void>} */
  async #underLoad(name, firstStage, lastStage) {
    const { outcomes } = this;
    const { seconds, goal, seed } = this.size;
    const actor = { platform: this.#platform, outcomes, random: new Random(seed).fork(name) };
    const load = new Load(actor, { rate: (HEADROOM * goal) / seconds, lifetime: Infinity }).start();
    const began = this.#elapsed;
    try {
      for (let stage = firstStage; stage <= lastStage && !this.#isBroken; stage++) {
        const end = began + (seconds * (stage - firstStage + 1)) / STAGES;
        const isDone = () => this.#elapsed >= end && outcomes.messages >= (goal * stage) / STAGES;
        while (!isDone() && !this.#isBroken) await delay(100);
        await this.#sample("under load");
      }
    } finally {
      await load.stop();
    }
  }

  /** @type {(name: string) => Promise<Sample>} */
  async #sample(name) {
    const { messages } = this.outcomes;
    const sample = { name, seconds: Math.round(this.#elapsed), messages, readings: await this.gauge.read() };
    this.samples.push(sample);
    truncateSync(this.#accessLog);
    if (name !== "under load") this.#tell(name);
    return sample;
  }

  /** @type {(name: string, start: Sample) => Promise<Sample>} once every process has the descriptors that it began with */
  async #settle(name, start) {
    const kept = () => keptDescriptors(start.readings, this.gauge.descriptors());
    await eventually(() => kept().length === 0, "descriptors", SETTLING_MS).catch(() =>
      this.errors.push(...kept().map((problem) => `${name}: ${problem}`)),
    );
    return this.#sample(name);
  }

  /** @param {string} when */
  #tell(when) {
    const { transport, outcomes, size } = this;
    progress(
      `${transport}, ${Math.round(this.#elapsed)} s, ${when}: ${whole(outcomes.messages)} of ${whole(size.goal)} messages, ` +
        `${whole(outcomes.count("request"))} requests, ${outcomes.failures.length} failures`,
    );
  }
}

import { setTimeout as delay } from "node:timers/promises";
import { progress } from "../../bench/harness/progress.js";
import { whole } from "../../bench/harness/report.js";
import { freePort } from "../../scripts/free-port.js";
import { startBus } from "../../testkit/bus.js";
import { isClientAddress } from "../../testkit/load/connection.js";
import { describe, Outcomes } from "../../testkit/load/outcomes.js";
import { MB } from "../../testkit/payloads.js";
import { isAlive } from "../../testkit/processes.js";
import { Random } from "../../testkit/random.js";
import { Scope } from "../../testkit/scope.js";
import { eventually } from "../../testkit/waiting.js";
import { Load } from "../load/load.js";
import {
  lengthenTimeouts,
  complaintsOf,
  firstErrors,
  PARTS,
  startPlatform,
  untilOneGeneration,
  untilRequestsFlow,
  untilRegistered,
  VERSIONS,
  WORKERS,
} from "../load/platform.js";
import { FaultInjector } from "./fault-injector.js";
import { makeLogDisk, readLog } from "./log-disk.js";
import { HUNG_SECONDS, STEPS, TTL_SECONDS } from "./steps.js";
import { causeOf, wasTurnedAway } from "./verdict.js";

/** How many steps each transport gets. */
const STEP_COUNT = { tiny: 3, usual: Object.keys(STEPS).length, full: 10 * Object.keys(STEPS).length };
const PACE = { rate: 20_000, lifetime: 30_000 };
const BUS_NODES = 3;
/** Room for the access log, several times over. */
const LOG_BYTES = { least: 8 * MB, aSecond: MB / 8, aStep: MB };

/** @type {(scope: Scope) => Promise<object[]>} Each knows the others' ports, so any can be killed and come back. */
async function startBusNodes(scope) {
  const urls = [];
  while (urls.length < BUS_NODES) urls.push(`nats://127.0.0.1:${await freePort()}`);
  const argsOf = (url) => ["--cluster_name", "chaos", "--cluster", url, "--routes", urls.join(",")];
  return Promise.all(urls.map((url) => startBus(scope, { args: argsOf(url) })));
}

/** One router's run. */
class Chaos {
  outcomes = new Outcomes();
  /** @type {{name: string, began: number, second: number, held: number, lost: number}[]} */
  steps = [];
  errors = [];
  turnedAway = 0;
  tornLines = 0;
  #context;

  /**
   * @param {string} transport
   * @param {{seed: number, stepCount: number, seconds?: number}} size with `seconds`, the steps are not counted
   */
  constructor(transport, size) {
    this.transport = transport;
    this.size = size;
  }

  /** @param {Scope} scope */
  async run(scope) {
    const { platform, random } = (this.#context = await this.#setScene(scope));
    const load = new Load({ platform, outcomes: this.outcomes, random: random.fork("load") }, PACE).start();
    const noteError = (error) => this.errors.push(`at "${this.steps.at(-1)?.name ?? "the start"}": ${error.message}`);
    await this.#takeSteps().catch(noteError);
    await load.stop().catch(noteError);
    await untilOneGeneration(this.#context.platform).catch(noteError);
    this.#judge();
  }

  /** @param {Scope} scope */
  async #setScene(scope) {
    const { seed, stepCount, seconds } = this.size;
    const disk = makeLogDisk(
      LOG_BYTES.least + Math.ceil(seconds ? seconds * LOG_BYTES.aSecond : stepCount * LOG_BYTES.aStep),
    );
    this.diskMethod = disk.method;
    const nodes = await startBusNodes(scope);
    const platform = await startPlatform(scope, {
      transport: this.transport,
      nats: nodes.map(({ url }) => url),
      settings: { access_log: disk.file, hung_worker_time: HUNG_SECONDS, route_ttl: TTL_SECONDS },
      wrapper: disk.wrapper,
    });
    disk.attach(platform.daemon);
    const injector = new FaultInjector(platform.daemon, [...platform.apps, ...nodes]);
    return { platform, nodes, disk, injector, random: new Random(seed).fork(this.transport) };
  }

  async #takeSteps() {
    const { stepCount, seconds } = this.size;
    const { injector, random } = this.#context;
    const began = performance.now();
    const elapsed = () => (performance.now() - began) / 1000;
    let status = await this.#untilRecovered();
    for (let deck = []; seconds ? elapsed() < seconds : this.steps.length < stepCount;) {
      if (deck.length === 0) deck = random.shuffle(Object.keys(STEPS));
      const name = deck.pop();
      this.steps.push({ name, began: performance.now(), second: Math.round(elapsed()), held: 0, lost: 0 });
      injector.step = this.steps.length - 1;
      progress(`${this.transport}, ${Math.round(elapsed())} s: ${name}`);
      await STEPS[name]({ ...this.#context, status, random: random.fork(this.steps.length) });
      status = await this.#untilRecovered();
    }
  }

  /** @returns {Promise<object>} the status, once the router is whole again and traffic flows */
  async #untilRecovered() {
    const { daemon } = this.#context.platform;
    const wholeStatus = async () => {
      await delay(100);
      const status = await daemon.status().catch(() => undefined);
      const living = status?.workers.filter(({ pid }) => isAlive(pid));
      return living?.length === WORKERS && status.bus === "connected" && status;
    };
    await eventually(wholeStatus, "the router to have its workers and the bus");
    await untilRegistered(daemon);
    await untilRequestsFlow(this.outcomes);
    return daemon.status();
  }

  #judge() {
    const { platform, injector, disk } = this.#context;
    const { entries, torn } = readLog(disk);
    for (const { step, clients = [] } of injector.deaths) {
      this.steps[step].held += [...clients].filter(isClientAddress).length;
    }
    this.errors.push(...complaintsOf(platform, injector.killed));
    for (const failure of this.outcomes.failures) {
      const entry = entries.get(failure.id);
      const death = causeOf(failure, injector.deaths, entry);
      if (death) this.steps[death.step].lost++;
      else if (wasTurnedAway(failure, entry)) this.turnedAway++;
      else {
        const step = this.steps.findLast(({ began }) => began <= failure.ended);
        const logged = entry ? `logged as ${entry.cause} at ${entry.backend}` : "not logged";
        this.errors.push(`after "${step?.name ?? "the start"}", ${describe(failure)}; ${logged}`);
      }
    }
    this.tornLines = torn.length;
    this.errors.push(...torn.map((line) => `the access log has a torn line: ${line.slice(0, 200)}`));
  }
}

/** @type {(chaos: Chaos) => {title: string, rows: string[][]}[]} */
function tablesOf({ transport, steps, outcomes }) {
  const head = ["Step", "Second", "Clients of killed workers", "Failures through a killed process"];
  const rows = steps.map(({ name, second, held, lost }) => [name, ...[second, held, lost].map(whole)]);
  return [
    { title: `Steps on the ${transport} transport`, rows: [head, ...rows] },
    { title: `Traffic on the ${transport} transport`, rows: outcomes.rows() },
  ];
}

/** @type {(chaos: Chaos) => string} */
function summaryOf({ transport, steps, outcomes, turnedAway, tornLines, diskMethod }) {
  const lost = steps.reduce((sum, step) => sum + step.lost, 0);
  return (
    `On the ${transport} transport, in ${steps.length} steps: ${whole(outcomes.count("request"))} requests, ` +
    `${whole(outcomes.count("WebSocket"))} WebSockets and ${whole(outcomes.messages)} messages went as planned. ` +
    `Failures through a killed process: ${whole(lost)}. Streams refused unread by GOAWAY: ${turnedAway}. ` +
    `Other failures: ${whole(outcomes.failures.length - lost - turnedAway)}. ` +
    `The log's disk was ${diskMethod}, and ${tornLines} of its lines were torn.`
  );
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: PARTS,
  async run({ size, seed, seconds, only = PARTS }, scope) {
    lengthenTimeouts(scope);
    const runs = only.map((transport) => new Chaos(transport, { seed, seconds, stepCount: STEP_COUNT[size] }));
    for (const chaos of runs) await Scope.use((scope) => chaos.run(scope));
    return {
      tables: runs.flatMap(tablesOf),
      notes: runs.map(summaryOf),
      versions: VERSIONS,
      errors: runs.flatMap(({ transport, errors }) => firstErrors(transport, errors)),
      data: Object.fromEntries(runs.map(({ transport, steps, outcomes }) => [transport, { steps, ...outcomes }])),
    };
  },
};

// Deploys, one after another, under checked load. A release is stopped the moment that a command says it may be.
import { setTimeout as delay } from "node:timers/promises";
import { DOWNSTREAMS, HTTP1_DOWNSTREAMS } from "../downstreams.js";
import { KB } from "../payloads.js";
import { eventually } from "../waiting.js";
import { Connection } from "./connection.js";
import { Loops } from "./loops.js";
import { describe, Outcomes } from "./outcomes.js";
import { FAULTY_PATH, HEALTH_PATH, Release } from "./release.js";
import { makeRequest } from "./requests.js";
import { holdWebSocket } from "./websockets.js";

const HOST = "shop.test";
const SERVICE_RESTART = 1012;
const SLOW_POST_MS = [200, 600];
/** A release has served so many requests before the next step begins. */
const SERVED_BETWEEN = 10;

/** What the routers need. They also need a certificate. */
export const DEPLOY_SETTINGS = {
  warmup: 0,
  http2_websockets: true,
  drain_timeout: "10s",
  // A busy machine is to pass no deadline.
  timeouts: { connect: "1m", request_head: "1m" },
  health_checks: { timeout: "30s" },
};

/** @type {Record<string, (run: DeployRun) => Promise<void>>} Each has one `deploy` of a new release. */
export const STEPS = {
  deploy: async (run) => run.switchTo(await run.newRelease()),

  async "a broken release"(run) {
    const broken = await run.newRelease("broken");
    const { code, stderr } = await run.tryDeploy(broken, "--timeout", "1s");
    if (code !== 1) throw new Error(`the deploy of a broken release exited with ${code}: ${stderr}`);
  },

  async "a roll-back"(run) {
    const former = run.live;
    await run.switchTo(await run.newRelease());
    await run.rollBackTo(former);
  },

  async "a canary that is promoted, and rolled back"(run) {
    const former = run.live;
    await run.switchTo(await run.startCanary());
    await run.rollBackTo(former);
  },

  async "a canary that is ended"(run) {
    const canary = await run.startCanary();
    await run.command("rollback", HOST);
    canary.stop();
  },

  async "a faulty canary that is taken back"(run) {
    const canary = await run.startCanary("faulty");
    let spared = 0;
    await eventually(async () => {
      const statuses = await Promise.all(
        run.routers.flatMap((router) => [1, 2, 3, 4].map(() => run.askFaulty(router))),
      );
      spared = statuses.includes(500) ? 0 : spared + statuses.length;
      return spared >= 100;
    }, "the canary to be taken back");
    await eventually(() => canary.open === 0, "the canary's WebSockets to be drained");
    canary.stop();
  },

  "a killed master": (run) =>
    run.switchDespite(async (router) => {
      const from = router.logs.length;
      const { pid } = (await router.status()).master;
      run.killed.add(pid);
      process.kill(pid, "SIGKILL");
      await router.waitForLog("ready", { from });
    }),

  "an upgrade": (run) => run.switchDespite((router) => router.control.call("upgrade", {})),
};

export class DeployRun {
  outcomes = new Outcomes();
  /** @type {{name: string, began: number, ended?: number}[]} */
  steps = [];
  errors = [];
  /** The pids of masters. */
  killed = new Set();
  /** WebSockets that a drain closed in order, and streams that GOAWAY refused unread. Their clients come again. */
  drained = 0;
  turnedAway = 0;
  /** Deploys that a kill or an upgrade interrupted. */
  repeated = 0;
  /** @type {Release} */
  live;
  #releases = 0;
  #scope;
  #random;

  /**
   * @param {import("../scope.js").Scope} scope
   * @param {import("../daemon.js").Daemon[]} routers
   * @param {import("../random.js").Random} random
   */
  constructor(scope, routers, random) {
    this.#scope = scope;
    this.routers = routers;
    this.#random = random;
  }

  /** Takes the steps of these names. What went wrong is then in `errors`. */
  async take(names, onStep = () => {}) {
    this.live = await this.newRelease();
    await this.command("deploy", ...deployArguments(this.live));
    const load = this.#startLoad();
    const noteError = (error) => this.errors.push(`at "${this.steps.at(-1)?.name ?? "the start"}": ${error.message}`);
    try {
      for (const name of names) {
        await untilServing(this.live);
        const step = { name, began: performance.now() };
        onStep(name, this.steps.push(step));
        await STEPS[name](this);
        step.ended = performance.now();
      }
      await untilServing(this.live);
    } catch (error) {
      noteError(error);
    }
    await load.stop().catch(noteError);
    this.#judge();
  }

  newRelease(kind = "sound") {
    const complain = (problem) => this.errors.push(`at "${this.steps.at(-1)?.name}", ${problem}`);
    return new Release(`release-${++this.#releases}`, kind, complain).listen(this.#scope);
  }

  /** Runs a command on any of the routers, and throws if it fails. */
  async command(...args) {
    const { code, stderr } = await this.#random.pick(this.routers).run(...args);
    if (code !== 0) throw new Error(`${args.join(" ")} exited with ${code}: ${stderr}`);
  }

  tryDeploy(release, ...flags) {
    return this.#random.pick(this.routers).run("deploy", ...deployArguments(release), ...flags);
  }

  async switchTo(release) {
    await this.command("deploy", ...deployArguments(release));
    this.#replaceLive(release);
  }

  async rollBackTo(release) {
    await untilServing(this.live);
    release.restart();
    await this.command("rollback", HOST);
    this.#replaceLive(release);
  }

  async startCanary(kind) {
    const canary = await this.newRelease(kind);
    await this.command("deploy", ...deployArguments(canary), "--weight", "50");
    await Promise.all([untilServing(canary), untilServing(this.live)]);
    return canary;
  }

  /** Strikes some router in the course of a deploy, which is repeated if it fails. */
  async switchDespite(strike) {
    const release = await this.newRelease();
    const deployed = this.tryDeploy(release).then(({ code }) => code === 0 && (this.#replaceLive(release), true));
    await delay(this.#random.between(0, 500));
    await strike(this.#random.pick(this.routers));
    if (await deployed) return;
    this.repeated++;
    await eventually(async () => (await this.tryDeploy(release)).code === 0, "the deploy to be repeated");
    this.#replaceLive(release);
  }

  /** The status of the page that a faulty release gets wrong, for a new client. */
  async askFaulty(router) {
    const connection = new Connection(HTTP1_DOWNSTREAMS[0], this.outcomes);
    if (!(await connection.open(router))) return 0;
    const { status } = await connection.session.send({ host: HOST, target: FAULTY_PATH }).response();
    connection.close(false);
    if (status !== 200 && status !== 500) throw new Error(`${FAULTY_PATH} answered ${status}`);
    return status;
  }

  #replaceLive(release) {
    this.live.stop();
    this.live = release;
  }

  /** On every router and downstream: quick requests, slow POSTs, and WebSockets that talk until they are closed. */
  #startLoad() {
    const load = new Loops();
    const add = (router, downstream, use) => {
      const random = this.#random.fork(load.count);
      load.add(async () => {
        const connection = new Connection(downstream, this.outcomes);
        if (await connection.open(router)) await use(connection, random).finally(() => connection.close(false));
        await delay(random.between(10, 50));
      });
    };
    const browse = (isSlow) => async (connection, random) => {
      for (let left = random.between(5, 25); left > 0 && connection.isUsable && load.isRunning; left--) {
        await makeRequest(connection, planRequest(random, isSlow));
        await delay(random.between(0, 100));
      }
    };
    const talk = (connection, random) =>
      holdWebSocket({ random }, connection, { host: HOST, ending: "closed", everyMs: 100 }, async (client) => {
        while (load.isRunning) await client.exchange(2, random.between(0, 200));
      });
    for (const router of this.routers) {
      for (const downstream of DOWNSTREAMS) {
        add(router, downstream, browse(false));
        add(router, downstream, browse(true));
        if (!downstream.lacks.includes("websockets")) add(router, downstream, talk);
      }
    }
    return load;
  }

  #judge() {
    for (const failure of this.outcomes.failures) {
      if (failure.problem === `closed with ${SERVICE_RESTART}`) this.drained++;
      else if (failure.isRefused) this.turnedAway++;
      else {
        const step = this.steps.findLast(({ began }) => began <= failure.ended);
        this.errors.push(`after "${step?.name ?? "the start"}", ${describe(failure)}`);
      }
    }
  }
}

function deployArguments({ targets }) {
  return [HOST, ...targets, "--health-path", HEALTH_PATH];
}

function untilServing(release) {
  const goal = release.served + SERVED_BETWEEN;
  return eventually(() => release.served >= goal, `${release.name} to get requests`);
}

/** @returns {import("./requests.js").Plan} */
function planRequest(random, isSlow) {
  return {
    host: HOST,
    up: isSlow || random.chance(0.3) ? random.between(2, 20 * KB) : 0,
    down: random.between(2, 20 * KB),
    isUploadSized: random.chance(0.5),
    framing: random.pick(["sized", "chunked"]),
    pause: isSlow ? random.between(...SLOW_POST_MS) : 0,
    ending: "whole",
  };
}

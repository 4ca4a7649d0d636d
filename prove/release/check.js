import { existsSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { progress } from "../../bench/harness/progress.js";
import { whole } from "../../bench/harness/report.js";
import { ROOT } from "../../scripts/project.js";
import { startBus } from "../../testkit/bus.js";
import { HTTP1_DOWNSTREAMS } from "../../testkit/downstreams.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { Connection } from "../../testkit/load/connection.js";
import { describe, Outcomes } from "../../testkit/load/outcomes.js";
import { holdWebSocket } from "../../testkit/load/websockets.js";
import { routesOf } from "../../testkit/operator.js";
import { Random } from "../../testkit/random.js";
import { Scope } from "../../testkit/scope.js";
import { eventually } from "../../testkit/waiting.js";
import { readLog } from "../chaos/log-disk.js";
import { wasTurnedAway } from "../chaos/verdict.js";
import { Load } from "../load/load.js";
import { planWebSocket } from "../load/plans.js";
import {
  lengthenTimeouts,
  complaintsOf,
  firstErrors,
  PARTS,
  startPlatform,
  untilOneGeneration,
  untilRequestsFlow,
  VERSIONS,
  WORKERS,
} from "../load/platform.js";
import { buildRelease, RELEASE } from "./build.js";

const PACE = { rate: 5000, lifetime: 5000 };
/** For each of plain and TLS. They stay open from before the first step until after the last. */
const HELD_WEBSOCKETS = { tiny: 2, usual: 20, full: 200 };
/** A message that is sent this shortly before a master is killed may die with it. */
const UNREAD_MS = 1000;
/** Each is announced once, so only the handover or the state directory can keep it. */
const QUIET_ROUTES = ["bus.quiet.test", "added.quiet.test", "lease.quiet.test"];

/** One router, from the release to the present code. */
class ReleaseUpgrade {
  outcomes = new Outcomes();
  errors = [];
  rows = [];
  #killed = new Set();
  #killedAt = Infinity;
  #isHolding = true;
  /** How many rounds of messages each held WebSocket has had echoed. */
  #rounds = [];
  #directory = temporaryDirectory();
  #link = join(this.#directory, "current");
  #accessLog = join(this.#directory, "access.log");
  #platform;
  #quietRoutes;

  /** @type {Record<string, () => Promise<object | void>>} */
  #steps = {
    "upgrade to the present code": () => {
      rmSync(this.#link);
      symlinkSync(ROOT, this.#link);
      return this.#upgrade();
    },
    reload: () => this.#reload(),
    "upgrade again": () => this.#upgrade(),
    "kill the master": () => this.#killMaster(),
  };

  /** @param {{transport: string, release: string, held: number, seed: number}} options */
  constructor(options) {
    this.options = options;
  }

  /** @param {Scope} scope */
  async run(scope) {
    const { transport, seed } = this.options;
    await this.#startRelease(scope);
    const actor = { platform: this.#platform, outcomes: this.outcomes, random: new Random(seed).fork(transport) };
    const load = new Load(actor, PACE).start();
    const held = this.#holdWebSockets(actor);
    const noteError = (error) => this.errors.push(`at "${this.rows.at(-1)?.[0] ?? "the start"}": ${error.message}`);
    await this.#takeSteps().catch(noteError);
    await load.stop().catch(noteError);
    // The held WebSockets can outlive every earlier worker only if they have moved.
    if (transport === "native") await untilOneGeneration(this.#platform).catch(noteError);
    await this.#untilTrafficOnHeld().catch(noteError);
    this.#isHolding = false;
    await held;
    await untilOneGeneration(this.#platform).catch(noteError);
    const { code } = await this.#platform.daemon.stop();
    if (code !== 0) this.errors.push(`the old keeper exited with ${code}`);
    this.#judge();
  }

  /** @param {Scope} scope */
  async #startRelease(scope) {
    const { transport, release } = this.options;
    if (transport === "native" && !existsSync(join(release, "native/router2g.node"))) {
      throw new Error(`the addon of ${RELEASE} could not be built`);
    }
    symlinkSync(release, this.#link);
    const bus = await startBus(scope);
    const { daemon, apps } = (this.#platform = await startPlatform(scope, {
      transport,
      program: join(this.#link, "bin/router2g"),
      nats: [bus.url],
      settings: { access_log: this.#accessLog, route_ttl: "1h" },
    }));
    const [onBus, added, leased] = QUIET_ROUTES;
    const { host, port } = apps[0].registration("plain");
    await bus.publish("router.register", { host, port, uris: [onBus], tags: { space: "one" } });
    await daemon.addRoute(added, { host, port });
    await daemon.control.call("register", { announcement: { host, port, uris: [leased] } });
    await eventually(async () => (this.#quietRoutes = await this.#listQuietRoutes()).every(Boolean), "the routes");
  }

  async #listQuietRoutes() {
    const routes = await routesOf(this.#platform.daemon);
    return QUIET_ROUTES.map((uri) => routes[uri]?.map(({ address, source, tags }) => ({ address, source, tags })));
  }

  /** @param {import("../load/load.js").Actor} actor */
  #holdWebSockets(actor) {
    const downstreams = HTTP1_DOWNSTREAMS.flatMap((downstream) => Array(this.options.held).fill(downstream));
    this.#rounds = downstreams.map(() => 0);
    const hold = async (downstream, index) => {
      const random = actor.random.fork(`held ${index}`);
      const connection = new Connection(downstream, this.outcomes);
      if (await connection.open(actor.platform.daemon)) {
        await holdWebSocket({ ...actor, random }, connection, planWebSocket(random), async (talk) => {
          for (; this.#isHolding; this.#rounds[index]++)
            await talk.exchange(random.between(1, 20), random.between(0, 200));
        });
        connection.close(false);
      }
      // Its failure is in the outcomes, and nothing is to wait for it.
      this.#rounds[index] = Infinity;
    };
    return Promise.all(downstreams.map(hold));
  }

  async #takeSteps() {
    const { daemon } = this.#platform;
    await this.#untilTraffic();
    await this.#expectMasterIn(this.options.release);
    for (const [name, step] of Object.entries(this.#steps)) {
      progress(`${this.options.transport}: ${name}`);
      const row = this.rows.push([name, "", ""]) - 1;
      const report = await step();
      const stayed = Object.values(report?.stayed ?? {}).reduce((sum, count) => sum + count, 0);
      if (report) this.rows[row] = [name, whole(report.moved), whole(stayed)];
      await eventually(async () => (await daemon.status()).workers.length === WORKERS, "the workers");
      await this.#expectMasterIn(ROOT);
      const routes = await this.#listQuietRoutes();
      if (!isDeepStrictEqual(routes, this.#quietRoutes)) throw new Error(`the routes are ${JSON.stringify(routes)}`);
      await this.#untilTraffic();
    }
  }

  /** @returns {Promise<{moved: number, stayed: Record<string, number>}>} */
  async #upgrade() {
    const { daemon } = this.#platform;
    const from = daemon.logs.length;
    const { code, stderr } = await daemon.run("upgrade");
    if (code !== 0) throw new Error(stderr);
    return daemon.waitForLog("upgraded", { from });
  }

  async #reload() {
    const { configFile, control } = this.#platform.daemon;
    const settings = JSON.parse(readFileSync(configFile, "utf8"));
    writeFileSync(configFile, JSON.stringify({ ...settings, balancing: "least-connection" }));
    const { changed } = await control.call("reload", {});
    if (!isDeepStrictEqual(changed, ["balancing"])) throw new Error(`the reload changed [${changed}]`);
  }

  async #killMaster() {
    const { daemon } = this.#platform;
    const { master } = await daemon.status();
    const from = daemon.logs.length;
    this.#killed.add(master.pid);
    this.#killedAt = performance.now();
    process.kill(master.pid, "SIGKILL");
    await daemon.waitForLog("ready", { from });
  }

  /** @param {string} folder Two releases can have one version number, so the master's script tells them apart. */
  async #expectMasterIn(folder) {
    const { master } = await this.#platform.daemon.status();
    const command = readFileSync(`/proc/${master.pid}/cmdline`, "utf8");
    if (!command.includes(`${realpathSync(folder)}/dist/`)) throw new Error(`the master does not run from ${folder}`);
  }

  async #untilTraffic() {
    await untilRequestsFlow(this.outcomes);
    await this.#untilTrafficOnHeld();
  }

  async #untilTrafficOnHeld() {
    const goals = this.#rounds.map((rounds) => rounds + 2);
    await eventually(() => this.#rounds.every((rounds, index) => rounds >= goals[index]), "echoes on each WebSocket");
  }

  #judge() {
    const { entries, torn } = readLog({ readable: this.#accessLog });
    const failures = this.outcomes.failures.filter((failure) => !wasTurnedAway(failure, entries.get(failure.id)));
    this.errors.push(...complaintsOf(this.#platform, this.#killed), ...failures.map(describe));
    const missed = this.outcomes.missedUnregisters.filter((sentAt) => sentAt < this.#killedAt - UNREAD_MS);
    if (missed.length > 0) this.errors.push(`${missed.length} unregisters were missed while a master ran`);
    this.errors.push(...torn.map((line) => `the access log has a torn line: ${line.slice(0, 200)}`));
  }
}

/** @type {(run: ReleaseUpgrade) => string} */
const summaryOf = ({ options, outcomes }) =>
  `On the ${options.transport} transport, ${whole(outcomes.count("request"))} requests, ` +
  `${whole(outcomes.count("WebSocket"))} WebSockets and ${whole(outcomes.messages)} messages went as planned. ` +
  `Unregisters that no master heard: ${outcomes.missedUnregisters.length}. ` +
  `${2 * options.held} of the WebSockets were held open through every step.`;

/** @type {import("../checks.js").Check} */
export const check = {
  parts: PARTS,
  async run({ size, seed, only = PARTS }, scope) {
    lengthenTimeouts(scope);
    const release = buildRelease();
    const runs = only.map((transport) => new ReleaseUpgrade({ transport, release, seed, held: HELD_WEBSOCKETS[size] }));
    for (const run of runs) await Scope.use((scope) => run.run(scope));
    return {
      tables: runs.map(({ options, rows }) => ({
        title: `From ${RELEASE}, on the ${options.transport} transport`,
        rows: [["Step", "Tunnels moved", "Tunnels that stayed"], ...rows],
      })),
      notes: runs.map(summaryOf),
      versions: VERSIONS,
      errors: runs.flatMap(({ options, errors }) => firstErrors(options.transport, errors)),
    };
  },
};

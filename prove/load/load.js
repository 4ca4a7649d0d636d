import { setTimeout as delay } from "node:timers/promises";
import { DOWNSTREAMS } from "../../testkit/downstreams.js";
import { Connection } from "../../testkit/load/connection.js";
import { Loops } from "../../testkit/load/loops.js";
import { makeRequest } from "../../testkit/load/requests.js";
import { holdWebSocket } from "../../testkit/load/websockets.js";
import { KINDS } from "./apps.js";
import { planRequest, planWebSocket } from "./plans.js";
import { passRoute } from "./routes.js";

/**
 * @typedef {object} Actor
 * @property {import("./platform.js").Platform} platform
 * @property {import("../../testkit/load/outcomes.js").Outcomes} outcomes
 * @property {import("../../testkit/random.js").Random} random
 */

const WEBSOCKET_DOWNSTREAMS = DOWNSTREAMS.filter(({ lacks }) => !lacks.includes("websockets"));
/** For each downstream. They are streams, three to a connection, where the downstream has streams. */
const VISITORS = 3;
const TALKERS = 2;
const MOST_IN_A_WRITE = 50_000;
const TALK_PAUSE_MS = 200;

/** Paced clients of every kind, and a publisher that changes routes. All run from `start` until `stop`. */
export class Load extends Loops {
  #actor;
  #rate;
  #lifetime;
  #began = performance.now();
  #messagesTaken = 0;

  /**
   * @param {Actor} actor
   * @param {{rate: number, lifetime: number}} pace messages a second; the most that a long WebSocket lives, in ms
   */
  constructor(actor, { rate, lifetime }) {
    super();
    this.#actor = actor;
    this.#rate = rate;
    this.#lifetime = lifetime;
  }

  /** The first app serves the passing routes, and comes and goes on the steady ones. */
  start() {
    const [host] = this.#actor.platform.apps;
    for (const downstream of DOWNSTREAMS) {
      this.#repeat(downstream.protocol === "HTTP/1.1" ? VISITORS : 1, (actor) => this.#browse(actor, downstream));
    }
    for (const downstream of WEBSOCKET_DOWNSTREAMS) {
      this.#repeat(1, (actor) => this.#talkBriefly(actor, downstream));
      this.#repeat(1, (actor) => this.#talkSeldom(actor, downstream));
      this.#repeat(TALKERS, (actor, index) => this.#talkBusily(actor, downstream, index === 0));
    }
    this.#repeat(1, async (actor) => {
      await passRoute(actor, host);
      await delay(actor.random.between(0, 200));
    });
    this.#repeat(1, (actor) => this.#flap(actor, host));
    return this;
  }

  /** @type {(actors: number, step: (actor: Actor, index: number) => Promise<void>) => void} */
  #repeat(actors, step) {
    for (let index = 0; index < actors; index++) {
      const actor = { ...this.#actor, random: this.#actor.random.fork(this.count) };
      this.add(() => step(actor, index));
    }
  }

  /** @type {(actor: Actor, downstream: object, use: (connection: Connection) => Promise<boolean>) => Promise<void>} */
  async #connected({ platform, outcomes, random }, downstream, use) {
    const connection = new Connection(downstream, outcomes);
    const byReset = random.chance(0.3);
    if (await connection.open(platform.daemon)) connection.close((await use(connection)) && byReset);
    await delay(random.between(20, 200));
  }

  /** @type {(actor: Actor, downstream: object) => Promise<void>} */
  #browse(actor, downstream) {
    return this.#connected(actor, downstream, async (connection) => {
      const lane = async (random) => {
        for (let left = random.between(1, 25); left > 0 && connection.isUsable && this.isRunning; left--) {
          await makeRequest(connection, planRequest(random, connection));
          await delay(random.between(0, 250));
        }
      };
      const lanes = connection.isMultiplexed ? VISITORS : 1;
      await Promise.all(Array.from({ length: lanes }, () => lane(actor.random.fork(actor.random.fraction()))));
      return true;
    });
  }

  /** @type {(actor: Actor, downstream: object, script: (talk: import("../../testkit/load/websockets.js").EchoClient) => Promise<void>) => Promise<void>} */
  #talk(actor, downstream, script) {
    const hold = (connection) => holdWebSocket(actor, connection, planWebSocket(actor.random), script);
    return this.#connected(actor, downstream, (connection) => hold(connection).then(() => false));
  }

  /** @type {(actor: Actor, downstream: object) => Promise<void>} */
  #talkBriefly(actor, downstream) {
    return this.#talk(actor, downstream, (talk) =>
      talk.exchange(actor.random.between(1, 50), actor.random.between(0, 300)),
    );
  }

  /** @type {(actor: Actor, downstream: object) => Promise<void>} so seldom that the router pings */
  #talkSeldom(actor, downstream) {
    return this.#talk(actor, downstream, async (talk) => {
      for (let left = 5; left > 0 && this.isRunning; left--) {
        await delay(actor.random.between(1000, 3500));
        await talk.exchange(3, 0);
      }
    });
  }

  /** @type {(actor: Actor, downstream: object, isLong: boolean) => Promise<void>} */
  #talkBusily(actor, downstream, isLong) {
    const { random } = actor;
    return this.#talk(actor, downstream, async (talk) => {
      const end = performance.now() + (isLong ? this.#lifetime : random.between(1000, 20_000));
      while (this.isRunning && performance.now() < end) {
        if (random.chance(0.004)) await talk.flood(random.between(200, 1500));
        await talk.exchange(this.#takeMessagesDue(), random.between(0, 2 * TALK_PAUSE_MS));
      }
    });
  }

  /** @returns {number} */
  #takeMessagesDue() {
    const due = Math.ceil((this.#rate * (performance.now() - this.#began)) / 1000) - this.#messagesTaken;
    const taken = Math.min(Math.max(due, 1), MOST_IN_A_WRITE);
    this.#messagesTaken += taken;
    return taken;
  }

  /** @type {(actor: Actor, app: import("./apps.js").App) => Promise<void>} */
  async #flap({ platform: { publisher }, random }, app) {
    const registration = app.registration(random.pick(KINDS));
    publisher.unregister(registration);
    await delay(random.between(0, 500));
    publisher.register(registration);
    await delay(random.between(0, 500));
  }
}

// Ordinary traffic beside the WebSockets. Nothing is tried twice, so every failure shows.
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { dial, openWebSocket, TIMEOUT_MS } from "./dial.js";
import { Counters } from "./peer.js";

const LONGEST_BODY = 4096;

/**
 * A POST, which no proxy may send again to hide a failure.
 * @param {import("./dial.js").Address} address
 * @param {Agent} agent
 */
async function post({ host }, agent) {
  const body = randomBytes(1 + randomInt(LONGEST_BODY));
  const sent = request({ host, method: "POST", path: "/echo", agent, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const [response] = await once(sent.on("error", () => {}).end(body), "response");
  const echo = await buffer(response);
  if (response.statusCode !== 200) throw new Error(`status ${response.statusCode}`);
  if (!echo.equals(body)) throw new Error("a wrong body");
}

/**
 * @param {import("./dial.js").Address} address
 * @param {number} id
 */
async function useWebSocket(address, id) {
  const counters = new Counters();
  const peer = await openWebSocket(address, { id, manner: "ordinary", everyMs: TIMEOUT_MS }, counters);
  peer.finish();
  if (await Promise.race([peer.ended, sleep(TIMEOUT_MS, false, { ref: false })])) return;
  const [code] = Object.keys(counters.closes);
  throw new Error(Object.keys(counters.faults)[0] ?? (code ? `closed with ${code}` : "no answer"));
}

export class RequestLoad {
  served = 0;
  /** @type {Record<string, number>} */
  failures = {};
  worstMs = 0;
  #isRunning = false;
  #agents = [];
  #loops = [];
  #pauseMs;

  /** @param {number} [pauseMs] between two requests of one kind */
  constructor(pauseMs = 10) {
    this.#pauseMs = pauseMs;
  }

  /**
   * @param {import("./dial.js").Address} address
   * @param {number} firstId an even one that no other WebSocket has
   */
  start(address, firstId) {
    this.#isRunning = true;
    this.#loops = [false, true].flatMap((isTls) => {
      const [kept, fresh] = [true, false].map((keepAlive) =>
        Object.assign(new Agent({ keepAlive }), { createConnection: () => dial(address, isTls) }),
      );
      this.#agents.push(kept, fresh);
      const kind = isTls ? "TLS" : "plain";
      return [
        this.#repeat(`a request on a kept ${kind} connection`, () => post(address, kept)),
        this.#repeat(`a request on a new ${kind} connection`, () => post(address, fresh)),
        this.#repeat(`a new ${kind} WebSocket`, () => useWebSocket(address, firstId + Number(isTls))),
      ];
    });
  }

  async stop() {
    this.#isRunning = false;
    await Promise.all(this.#loops);
    for (const agent of this.#agents.splice(0)) agent.destroy();
  }

  async #repeat(what, visit) {
    while (this.#isRunning) {
      const began = performance.now();
      try {
        await visit();
        this.served++;
      } catch (error) {
        const failure = `${what} failed: ${error.code ?? error.message}`;
        this.failures[failure] = (this.failures[failure] ?? 0) + 1;
      }
      this.worstMs = Math.max(this.worstMs, performance.now() - began);
      await sleep(this.#pauseMs);
    }
  }
}

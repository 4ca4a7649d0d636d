import assert from "node:assert/strict";
import { eventually, makeCertificate, startApp, startBus, startDaemon } from "../../../testkit/index.js";
import { filesOf, reloadWith } from "../../../testkit/reloading.js";
import { anotherAddress } from "../../../testkit/addresses.js";
import { many, numberedFields } from "../../../testkit/many.js";
import { Meter } from "../meter.js";

const DEFAULT_TIMEOUT = 180_000;
/** Messages on their way at a time, far fewer than would make the router a slow consumer. */
const PUBLISHED_AT_ONCE = 1000;

/**
 * Something that there can be many of.
 * @typedef {object} Dimension
 * @property {string} name
 * @property {number} usual
 * @property {boolean} [isOfTransport] the transports have code of their own for it
 * @property {object} [settings]
 * @property {(rig: Rig, size: number, step: Step) => Promise<void>} round sets up, uses and tears down that many
 */

/** @typedef {(name: string, units: number, work: () => Promise<unknown>) => Promise<void>} Step measures some work */

/** A router, its bus, and one app that stands behind any number of addresses. */
export class Rig {
  #endpoints = [];

  /**
   * @param {import("../../../testkit/scope.js").Scope} scope
   * @param {string} transport
   * @param {object} [settings]
   * @returns {Promise<Rig>}
   */
  static async start(scope, transport, settings) {
    const rig = new Rig();
    const [bus, certificate] = [await startBus(scope), makeCertificate()];
    rig.scope = scope;
    rig.app = await startApp(scope, { handler: answer });
    const tls = { port: 0, ...filesOf(certificate) };
    const timeouts = { client_idle: "1h", request_head: "1h" };
    rig.settings = { transport, nats: bus.url, route_ttl: "1h", access_log: "off", tls, timeouts, ...settings };
    rig.daemon = await startDaemon(scope, { certificate, settings: rig.settings });
    await rig.daemon.waitForLog("connected to the bus");
    rig.publisher = await bus.connect();
    rig.meter = await Meter.of(rig.daemon);
    return rig;
  }

  /**
   * @param {number} count
   * @returns {Promise<{host: string, port: number}[]>} that many addresses of the app
   */
  async endpoints(count) {
    for (let index; (index = this.#endpoints.length) < count;) {
      this.#endpoints.push(await anotherAddress(this.scope, this.app, index));
    }
    return this.#endpoints.slice(0, count);
  }

  /** @param {object} [changes] to the settings that it started with */
  reload(changes) {
    return reloadWith(this.daemon, { ...this.settings, ...changes });
  }

  /**
   * Returns once the worker has applied them all.
   * @param {"register" | "unregister"} verb
   * @param {object[]} messages
   */
  async publish(verb, messages) {
    for (let at = 0; at < messages.length; at += PUBLISHED_AT_ONCE) {
      for (const message of messages.slice(at, at + PUBLISHED_AT_ONCE)) {
        this.publisher.publish(`router.${verb}`, Buffer.from(JSON.stringify(message)));
      }
      await this.publisher.request("router.greet", undefined, { timeout: DEFAULT_TIMEOUT });
    }
    assert.equal((await this.daemon.status()).bad_bus_messages, 0);
  }

  /**
   * It asks seldom, since asking costs the router something too.
   * @param {(status: object) => boolean} isSo
   */
  until(isSo) {
    const look = async () => isSo(await this.daemon.status()) || new Promise((done) => setTimeout(done, 250, false));
    return eventually(look, `${isSo}`, DEFAULT_TIMEOUT);
  }

  /**
   * @param {object} downstream
   * @param {number} count
   * @param {(index: number) => object} requestOf
   */
  async send(downstream, count, requestOf) {
    const session = await downstream.connect(this.daemon);
    await many(count, (index) => served(session, requestOf(index)), 1).finally(() => session.close());
  }
}

/**
 * @param {object} session
 * @param {object} request
 */
export async function served(session, request) {
  assert.equal((await session.send(request).response()).status, 200);
}

/** `/once` closes its connection, and `/fields/N` has that many fields. */
function answer({ url }, response) {
  const fields = url.startsWith("/fields/") ? numberedFields(Number(url.split("/")[2])) : {};
  response.writeHead(200, { ...fields, "Content-Length": 0, ...(url === "/once" && { Connection: "close" }) }).end();
}

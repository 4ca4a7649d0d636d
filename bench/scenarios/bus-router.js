// A router that gets a large table from a bus of its own.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats";
import { router2g, statusOf } from "../contenders/router2g.js";
import { startBus } from "../contenders/router2g-bus.js";
import { Failure } from "../harness/failure.js";
import { ROWS } from "../rows.js";
import { idleAddress, registration } from "./registrations.js";

export const WORKERS = 2;
/** With the testbed's own route, a router starts with ten. Only these get traffic. */
export const LIVE_HOSTS = Array.from({ length: 9 }, (_, index) => `live-${index}.bench.test`);
export const FIRST_ROUTES = LIVE_HOSTS.length + 1;
const LAST_HOST = "last.bench.test";
const BATCH = 1000;
const ARRIVAL_TIMEOUT_MS = 60_000;
const POLL_MS = 100;

const backendPort = (testbed) => Number(testbed.backends[0].split(":")[1]);

/** @typedef {import("../harness/testbed.js").Testbed} Testbed */
/** @typedef {import("../harness/testbed.js").Proxy & {bus: import("nats").NatsConnection, cutOffs: string[]}} BusRouter */

/**
 * @param {Testbed} testbed
 * @returns {Buffer[]}
 */
export function liveMessages(testbed) {
  return LIVE_HOSTS.map((uri, index) => registration(uri, "127.0.0.1", backendPort(testbed), index));
}

/**
 * Starts a router on a bus of its own, and registers the live routes.
 * @param {Testbed} testbed
 * @param {"native" | "portable"} transport
 * @param {string} [routeTtl]
 * @returns {Promise<BusRouter>}
 */
export async function startRouter(testbed, transport, routeTtl) {
  const { url, flags, cutOffs } = await startBus(testbed, routeTtl);
  const proxy = await testbed.startProxy(router2g(transport, { flags }), { workers: WORKERS, pinned: false });
  const router = { ...proxy, cutOffs, bus: await connect({ servers: url, reconnect: false }) };
  await publish(router, liveMessages(testbed));
  await untilRouted(testbed, router, LIVE_HOSTS);
  return router;
}

/**
 * @param {BusRouter} router
 * @param {Buffer[]} messages
 */
async function publish({ bus }, messages) {
  for (let sent = 0; sent < messages.length; sent += BATCH) {
    for (const message of messages.slice(sent, sent + BATCH)) bus.publish("router.register", message);
    await bus.flush();
  }
}

/**
 * Waits until the hosts answer on so many connections that every worker has some.
 * @param {Testbed} testbed
 * @param {BusRouter} router
 * @param {string[]} hosts
 */
async function untilRouted(testbed, router, hosts) {
  const probe = testbed.startLoad(router, { ...ROWS.http.plan, hosts });
  const deadline = Date.now() + ARRIVAL_TIMEOUT_MS;
  while ((await probe.run("once")).operations < ROWS.http.plan.connections) {
    if (Date.now() > deadline) {
      const { routes, bus } = await statusOf(router);
      const state = `The router has ${routes} routes, and its bus is ${bus}.`;
      throw new Failure(
        [`${hosts[0]} was never routed. ${state}`, ...router.cutOffs.slice(0, 1)].join("\nnats-server: "),
      );
    }
    await sleep(POLL_MS);
  }
}

/**
 * Only the last of them leads to the backend.
 * @param {Testbed} testbed
 * @param {number} count
 * @param {typeof registration} [make]
 * @returns {Buffer[]}
 */
export function tableMessages(testbed, count, make = registration) {
  const messages = Array.from({ length: count - 1 }, (_, index) =>
    make(`app-${index}.apps.bench.test`, idleAddress(index), 61_000 + (index % 1000), index),
  );
  return [...messages, make(LAST_HOST, "127.0.0.1", backendPort(testbed), count)];
}

/**
 * Messages keep their order, so once the last is routed all are.
 * @param {Testbed} testbed
 * @param {BusRouter} router
 * @param {Buffer[]} messages from `tableMessages`
 */
export async function fill(testbed, router, messages) {
  await publish(router, messages);
  await untilRouted(testbed, router, [LAST_HOST]);
}

/**
 * @param {BusRouter} router
 * @param {number} count how many messages it was filled with
 * @returns {Promise<string[]>} errors, unless it has had every message and holds every route
 */
export async function tableErrors(router, count) {
  const { routes } = await statusOf(router);
  const errors = router.cutOffs.map((line) => `nats-server: ${line}`);
  if (routes !== count + FIRST_ROUTES) errors.push(`the router has ${routes} routes, not ${count + FIRST_ROUTES}`);
  return errors;
}

// The master keeps the latest failures, the routes that left last, and series for the first routes. Each store has a
// bound, but the soak's load would take most of the run to reach it, and until then it would pass for a leak.
import { targetOf } from "../../testkit/load/connection.js";
import { formatHead } from "../../testkit/messages.js";
import { untilRouted, untilUnrouted } from "../../testkit/operator.js";
import { eventually } from "../../testkit/waiting.js";

/** The master holds from this many to 5,000. */
const FULL_HISTORY = 4500;
/** A worker that is pressed reports only the first failure of each route, and of 500 routes at most. */
const ROUTES = 5000;
const ROUTES_AT_ONCE = 250;
/** As long as the load's own targets. */
const FAILING_TARGET = `/fail${targetOf(0, { padding: "-".repeat(200) })}`;

/** @typedef {import("../load/platform.js").Platform} Platform */

/** @type {(platform: Platform, hosts: string[]) => Promise<void>} Each has a route, fails once, and goes. */
async function passFailingRoutes({ daemon, apps, publisher }, hosts) {
  const registration = { ...apps[0].registration("plain"), uris: hosts };
  publisher.register(registration);
  await untilRouted(daemon, hosts.at(-1));
  const wire = await daemon.connect();
  for (const host of hosts) {
    void wire.write(formatHead(`GET ${FAILING_TARGET} HTTP/1.1`, { Host: host }));
    await wire.readMessage("GET");
  }
  wire.close();
  publisher.unregister(registration);
  await untilUnrouted(daemon, hosts.at(-1));
}

/** @param {Platform} platform */
export async function fillHistories(platform) {
  for (let first = 0; first < ROUTES; first += ROUTES_AT_ONCE) {
    const hosts = Array.from({ length: ROUTES_AT_ONCE }, (_, index) => `failing-${first + index}.test`);
    await passFailingRoutes(platform, hosts);
  }
  const isFull = async () => (await platform.daemon.control.call("failures", { filter: {} })).length >= FULL_HISTORY;
  await eventually(isFull, "the master's history of failures to fill");
}

import { get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats";
import { ensureNatsServer } from "../../scripts/nats-server.js";
import { Failure } from "../harness/failure.js";
import { freePorts } from "../harness/program.js";
import { idleRoutes } from "./idle-routes.js";

const LAST_HOST = "last.bench.test";
const ARRIVAL_TIMEOUT_MS = 60_000;
const POLL_MS = 50;

/** @returns {Promise<string>} the program */
export function natsServer() {
  return ensureNatsServer().catch((error) => Promise.reject(new Failure(error.message)));
}

/**
 * @param {import("../harness/testbed.js").Testbed} testbed
 * @param {string} [routeTtl] by default the routes outlast the run, and need no heartbeats
 * @returns {Promise<{url: string, flags: string[], cutOffs: string[]}>} with the flags that put a router on it
 */
export async function startBus(testbed, routeTtl = "1h") {
  const [port] = await freePorts(1);
  const server = testbed.launch("nats-server", [await natsServer(), "-a", "127.0.0.1", "-p", String(port)]);
  // The server cuts off a subscriber that falls too far behind, and drops what it held for it.
  const cutOffs = [];
  server.lines.stderr.on("line", (line) => cutOffs.push(...(line.match(/Slow Consumer.*/) ?? [])));
  await server.untilListening(port);
  const url = `nats://127.0.0.1:${port}`;
  return { url, cutOffs, flags: ["--nats", url, "--warmup", "0s", "--route-ttl", routeTtl] };
}

/**
 * @param {number} port
 * @returns {Promise<boolean>}
 */
function routesLastHost(port) {
  return new Promise((resolve) => {
    const request = { host: "127.0.0.1", port, path: "/small/1", headers: { host: LAST_HOST }, agent: false };
    get(request, (response) => resolve(response.resume().statusCode === 200)).on("error", () => resolve(false));
  });
}

/**
 * Registers the site's idle routes, and waits until the router has them all.
 * @param {import("../harness/testbed.js").Site} site
 * @param {string} url of the router's bus
 */
export async function fillTable(site, url) {
  const bus = await connect({ servers: url, reconnect: false });
  // Messages keep their order, so once the last is routed all are.
  for (const route of [...idleRoutes(site.routes), { host: LAST_HOST, address: site.backends[0] }]) {
    const [host, port] = route.address.split(":");
    bus.publish("router.register", JSON.stringify({ host, port: Number(port), uris: [route.host] }));
  }
  await bus.drain();
  const deadline = Date.now() + ARRIVAL_TIMEOUT_MS;
  while (!(await routesLastHost(site.port))) {
    if (Date.now() > deadline) throw new Failure(`router2g did not take in ${site.routes} routes. Lower --routes.`);
    await sleep(POLL_MS);
  }
}

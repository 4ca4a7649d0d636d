// Limits on what an operator does.
import assert from "node:assert/strict";
import { once } from "node:events";
import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import WebSocket from "ws";
import { connect, eventually, request, temporaryDirectory, within } from "../index.js";
import { parseMetrics } from "../metrics.js";
import { reloadWith, rewrite } from "../reloading.js";
import { many } from "../many.js";
import { assertSays, assertServed, atMost, FAR, KIB } from "./edge.js";

const FILE = 16 * KIB * KIB;
const SERIES_LEFT = 5;
const STATUS_CONNECTIONS = 512;
const HOUR = 3_600_000;

const outcomeOf = (work) =>
  work.then(
    () => "taken",
    ({ message }) => message.split("\n")[0].replace(/\S*\//g, ""),
  );
const lastOf = (answers) => answers.find((answer) => answer !== "taken") ?? "taken";

async function routesWithSeries({ daemon }) {
  const series = Object.keys(parseMetrics((await request(daemon.statusPort, { target: "/metrics" })).body));
  return new Set(series.flatMap((name) => /^requests_total\{.*route="([^("]+)"/.exec(name)?.[1] ?? []));
}

/** Routes that are in the table keep their places, so the cap is set by how many are taken. */
async function leaveRoomForSeries(step) {
  const { daemon, host, server } = step;
  const routes = Array.from({ length: SERIES_LEFT * FAR }, (_, index) => `r${index}.${host}=${server.address}`);
  await reloadWith(daemon, { ...daemon.settings, routes });
  const table = JSON.parse((await request(daemon.statusPort, { target: "/routes" })).body);
  const taken = [...(await routesWithSeries(step))].filter((route) => route in table);
  const metrics = { max_routes: taken.length + SERIES_LEFT };
  await reloadWith(daemon, { ...daemon.settings, routes, metrics });
}

async function countRoutes(step, count) {
  const session = await step.connect();
  await many(
    count,
    async (index) => assertServed(await session.send({ host: `r${index}.${step.host}` }).response()),
    1,
  );
  const own = [...(await routesWithSeries(step))].filter((route) => route.endsWith(`.${step.host}`)).length;
  assert.equal(own, SERIES_LEFT, `${own} have series of their own`);
  return count === own ? "each has its series" : `${count - own} with no series`;
}

function startTail({ daemon, scope }) {
  const tail = daemon.control.tail({ filter: { uri: "none.test" } });
  scope.teardown(() => tail.return());
  return outcomeOf(tail.next());
}

async function watchDashboard({ daemon, scope }) {
  const socket = new WebSocket(`ws://127.0.0.1:${daemon.statusPort}/dashboard/feed`).on("error", () => {});
  scope.teardown(() => socket.terminate());
  const refusal = once(socket, "unexpected-response").then(async ([, response]) => {
    return `${response.statusCode} ${(await response.toArray()).join("").trim()}`;
  });
  return { socket, said: await within(Promise.race([once(socket, "open").then(() => "taken"), refusal]), "the feed") };
}

/** Sends that many views at once, and then what is not a view, to which a feed that is still open has an answer. */
async function sendViews(step, count) {
  const { socket } = await watchDashboard(step);
  for (let sent = 1; sent < count; sent++) socket.send("{}");
  socket.send("x");
  const [code, reason] = await within(once(socket, "close"), "the feed to close");
  return `closed with ${code}: ${reason}`;
}

async function holdStatusPort({ daemon, scope }, count) {
  const ask = async () => {
    const wire = await connect({ port: daemon.statusPort });
    scope.teardown(() => wire.close());
    wire.write("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n");
    return (await wire.readSome()) && wire;
  };
  const served = (await many(count, ask, 20)).filter(Boolean);
  // On a slow machine the first are closed as idle, and make room for more.
  await daemon.status();
  const open = served.filter(({ ending }) => !ending).length;
  assert.ok(served.length >= STATUS_CONNECTIONS, `only ${served.length} were served`);
  assert.ok(open <= STATUS_CONNECTIONS, `${open} are open at once`);
  return count === served.length ? "all are served" : `${count - served.length} closed`;
}

/** Reloads a file that has the usual settings and then `more`, and is cut or stretched to `size`. */
function reloadText({ daemon }, more, size) {
  const settings = Object.entries({ router2g: 1, workers: 1, ...daemon.settings });
  const lines = settings.map(([key, value]) => `${key}: ${JSON.stringify(value)}\n`);
  writeFileSync(daemon.configFile, lines.join("") + more);
  if (size) truncateSync(daemon.configFile, size);
  return outcomeOf(daemon.control.call("reload", {})).finally(() => rewrite(daemon, daemon.settings));
}

/** A list of a thousand values, itself included, and an alias of it for each thousand. */
const aliases = (thousands) => `x-a: &a [${"v,".repeat(999)}]\nx-b: [${"*a ,".repeat(thousands)}]\n`;

/** Returns the time that the router takes for a WebSocket's drain, when it is asked for `over`. */
async function askForDrain(step, over) {
  const { daemon, server } = step;
  const host = `bus.${step.host}`;
  const message = { host: server.host, port: server.port, uris: [host] };
  await daemon.bus.publish("router.register", message);
  await eventually(async () => (await step.fetch({ host })).status === 200, "the route");
  await (await step.connect()).openWebSocket({ host }).tunnel();
  await daemon.bus.publish("router.unregister", { ...message, drain_over_ms: over });
  const taken = (await step.line({ msg: "draining an endpoint", route: host })).over_ms;
  return taken === over ? "taken" : `log: over_ms is ${taken}`;
}

/** @type {import("./edge.js").Edge[]} */
export const OPERATING = [
  atMost(SERIES_LEFT, {
    name: "routes in the metrics",
    covers: ["metrics.max_routes"],
    passes: "each has its series",
    says: "with no series",
    prepare: leaveRoomForSeries,
    isQuick: false,
    attempt: countRoutes,
  }),
  atMost(16, {
    name: "tails",
    passes: "taken",
    says: "16 tails are running",
    attempt: async (step, count) => lastOf(await many(count, () => startTail(step), 4)),
  }),
  atMost(32, {
    name: "dashboards",
    passes: "taken",
    says: "503 Too many dashboards",
    farthest: 32 * 10,
    attempt: async (step, count) => lastOf(await many(count, async () => (await watchDashboard(step)).said, 4)),
  }),
  atMost(8 * KIB, {
    name: "a message to the dashboard",
    passes: "read",
    says: "closed with 1009",
    async attempt(step, size) {
      const { socket } = await watchDashboard(step);
      socket.send("x".repeat(size));
      const [code] = await within(once(socket, "close"), "the feed to close");
      return code === 1008 ? "read, and found to be no view" : `closed with ${code}`;
    },
  }),
  atMost(50, {
    name: "messages to the dashboard",
    passes: "takes only a view",
    says: "closed with 1006",
    isQuick: false,
    attempt: sendViews,
  }),
  atMost(STATUS_CONNECTIONS, {
    name: "connections to the status port",
    passes: "all are served",
    says: "closed",
    warning: { msg: "a status port is full" },
    farthest: STATUS_CONNECTIONS * 4,
    isQuick: false,
    attempt: holdStatusPort,
  }),
  atMost(HOUR, { name: "drain_over_ms", passes: "taken", says: `over_ms is ${HOUR}`, attempt: askForDrain }),
  atMost(24, {
    name: "a duration, in days",
    passes: "taken",
    says: "a duration in range",
    attempt: (step, days) => reloadText(step, `rest: ${days}d`),
  }),
  atMost(500, {
    name: "what aliases stand for, in thousands",
    passes: "taken",
    says: "more than 500000 values",
    attempt: (step, thousands) => reloadText(step, aliases(thousands)),
  }),
  {
    name: "lines and values of a file",
    says: "more than 1000000 lines and values",
    under: async (step) => assertSays(await reloadText(step, "\n".repeat(999_900)), "taken"),
    past: (step) => reloadText(step, "\n".repeat(1_000_001)),
    far: async (step) => assertSays(await reloadText(step, `x-a: [${"v,".repeat(8_000_000)}]`), "lines and values"),
  },
  atMost(64, {
    name: "the depth of a file",
    passes: "taken",
    says: "deep",
    attempt: (step, depth) => reloadText(step, `x-a: ${"[".repeat(depth)}${"]".repeat(depth)}`),
  }),
  atMost(FILE, {
    name: "a file of settings",
    passes: "taken",
    says: "larger than 16 MiB",
    isQuick: false,
    attempt: (step, size) => reloadText(step, "#".padEnd(FILE, "x"), size),
  }),
  atMost(256 * KIB, {
    name: "an error page",
    passes: "taken",
    says: "256 KiB",
    farthest: FILE,
    attempt({ daemon }, size) {
      const folder = temporaryDirectory();
      writeFileSync(join(folder, "error.html"), "x".repeat(size));
      return outcomeOf(reloadWith(daemon, { ...daemon.settings, error_pages: folder }));
    },
  }),
];

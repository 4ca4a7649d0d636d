import { VERSION } from "#lib/version";
import { Failure } from "../../bench/harness/failure.js";
import { pidsInGroup } from "../../bench/harness/usage.js";
import { makeCertificate } from "../../testkit/certificates.js";
import { startDaemon } from "../../testkit/daemon.js";
import { routesOf } from "../../testkit/operator.js";
import { TRANSPORTS } from "../../testkit/transports.js";
import { eventually, setDefaultTimeout } from "../../testkit/waiting.js";
import { loggedFaults } from "../logged-faults.js";
import { App, KINDS } from "./apps.js";
import { Publisher } from "./publisher.js";

export const PARTS = TRANSPORTS.map(({ name }) => name);
export const VERSIONS = [`router2g ${VERSION}`];
export const WORKERS = 2;
const APPS = 3;
/** Between two steps, at least so many requests must succeed. */
const REQUESTS_BETWEEN = 60;
const MOST_ERRORS = 20;

const SETTINGS = {
  workers: WORKERS,
  warmup: "0s",
  http2_websockets: true,
  // Apps reset connections on purpose, and would otherwise be resting most of the time.
  rest: "200ms",
  // An endpoint that comes and goes keeps its WebSockets.
  unregister_grace: "never",
  pings: { interval: "1s", timeout: "5m" },
  // A busy machine, or a process that is frozen for some seconds, is to pass no deadline.
  timeouts: { connect: "5m", request_head: "5m", half_closed: "5m", client: "5m", client_idle: "5m" },
};

/** @type {(scope: import("../../testkit/scope.js").Scope) => void} Clients give up before any of those deadlines can end a stall. */
export const lengthenTimeouts = (scope) => setDefaultTimeout(scope, 90_000);

/**
 * @typedef {object} Platform
 * @property {import("../../testkit/daemon.js").Daemon} daemon
 * @property {App[]} apps
 * @property {Publisher} publisher
 */

/**
 * A router, and apps that it has heard of over the bus.
 * @param {import("../../testkit/scope.js").Scope} scope
 * @param {{transport: string, nats: string[], settings: object, wrapper?: string[], env?: object}} options
 * @returns {Promise<Platform>}
 */
export async function startPlatform(scope, { nats, settings, ...options }) {
  const { skip } = TRANSPORTS.find(({ name }) => name === options.transport);
  if (skip) throw new Failure(skip);
  const certificate = makeCertificate();
  const apps = Array.from({ length: APPS }, (_, index) => new App(`127.0.1.${index + 1}`, certificate));
  for (const app of apps) scope.teardown(() => app.kill());
  await Promise.all(apps.map((app) => app.start()));

  const publisher = new Publisher();
  await publisher.start(scope, nats);
  for (const app of apps) for (const kind of KINDS) publisher.register(app.registration(kind));

  const all = { ...SETTINGS, nats, backend_tls: { ca: certificate.caFile }, ...settings };
  const daemon = await startDaemon(scope, { ...options, certificate, settings: all });
  await untilRegistered(daemon);
  return { daemon, apps, publisher };
}

/** @param {Platform["daemon"]} daemon */
export async function untilRegistered(daemon) {
  const isWhole = (routes) => KINDS.every((kind) => routes[`${kind}.test`]?.length === APPS);
  await eventually(async () => isWhole(await routesOf(daemon)), "every app to be on its routes");
}

/** @param {import("../../testkit/load/outcomes.js").Outcomes} outcomes */
export async function untilRequestsFlow(outcomes) {
  const goal = outcomes.count("request, whole") + REQUESTS_BETWEEN;
  await eventually(() => outcomes.count("request, whole") >= goal, "requests to flow");
}

/** @param {Platform} platform */
export async function untilOneGeneration({ daemon }) {
  const processes = () => pidsInGroup(daemon.pid).length;
  const what = () => `old generations to leave: ${processes()} processes are left`;
  await eventually(() => processes() === WORKERS + 2, what);
}

/**
 * @param {Platform} platform
 * @param {Set<number>} [killed] processes whose death is no surprise
 * @returns {string[]} what the apps and the router themselves say has gone wrong
 */
export function complaintsOf({ daemon, apps }, killed = new Set()) {
  const isMeant = ({ msg, pid }) =>
    / died$|has hung/.test(msg) ? killed.has(pid) : msg === "the upgrade failed" && killed.size > 0;
  return [
    ...apps.flatMap((app) => app.complaints),
    ...loggedFaults("the router", daemon, isMeant),
    ...(daemon.stderr ? [`the router printed: ${daemon.stderr.slice(0, 600)}`] : []),
  ];
}

/** @type {(part: string, errors: string[]) => string[]} */
export function firstErrors(part, errors) {
  const rest = errors.length > MOST_ERRORS ? [`and ${errors.length - MOST_ERRORS} more`] : [];
  return [...errors.slice(0, MOST_ERRORS), ...rest].map((error) => `${part}: ${error}`);
}

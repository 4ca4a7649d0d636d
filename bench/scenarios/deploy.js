import { isAlive } from "../../testkit/processes.js";
import { CONTENDERS, installContenders } from "../contenders/index.js";
import {
  describeErrors,
  addressOf,
  peakPerSecond,
  SPARE,
  startApp,
  startClients,
  sum,
  WORKERS,
} from "../deploys/programs.js";
import { OPERATORS, requireAble } from "../deploys/operators.js";
import { tell } from "../harness/commands.js";
import { holdsWithin } from "../deploys/waiting.js";
import { checkRoom } from "../harness/machine.js";
import { progress } from "../harness/progress.js";
import { figure, whole } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";

const DEFAULTS = {
  tiny: ["native"],
  quick: ["native", "nginx", "haproxy"],
  full: ["native", "portable", "nginx", "haproxy"],
};
/** Quiet and patient enough that the clients' process sees a storm's closes before it is busy with the reconnects. */
const PACES = {
  tiny: { everyMs: 50, backOffMs: 0 },
  quick: { everyMs: 2000, backOffMs: 1000 },
  full: { everyMs: 5000, backOffMs: 1000 },
};
/** How long past the deadline the old processes are given. A tiny run shares its machine, and times nothing. */
const MARGIN_MS = { tiny: 60_000, quick: 5000, full: 5000 };

const CASES = [
  { action: "upgrade", hasDeadline: true },
  { action: "upgrade", hasDeadline: false },
  { action: "stop", hasDeadline: true },
  { action: "stop", hasDeadline: false },
];

/**
 * @param {number[]} pids
 * @param {{began: number, drainMs: number, size: string}} clock
 * @returns {Promise<{halfway: number, atEnd: number, goneAfter?: number}>} how many were left, and the seconds to none
 */
async function watchLeave(pids, { began, drainMs, size }) {
  const left = () => pids.filter(isAlive).length;
  const leftAt = async (ms) => (await holdsWithin(() => left() === 0, began + ms - Date.now()), left());
  const halfway = await leftAt(drainMs / 2);
  const atEnd = await leftAt(drainMs + MARGIN_MS[size]);
  return { halfway, atEnd, goneAfter: atEnd === 0 ? (Date.now() - began) / 1000 : undefined };
}

/**
 * @param {string} id
 * @param {{action: "upgrade" | "stop", hasDeadline: boolean}} kind
 * @param {import("../harness/options.js").Options} options
 */
function runCase(id, { action, hasDeadline }, { websockets, drain, size }) {
  const [operator, drainMs] = [OPERATORS[id], drain * 1000];
  const measure = async (testbed) => {
    const app = await startApp(testbed);
    testbed.backends = [app.address];
    const contender = operator.contender(hasDeadline ? drainMs : undefined);
    const proxy = await testbed.startProxy(contender, {
      connections: websockets + SPARE,
      workers: WORKERS,
      pinned: false,
    });
    const address = addressOf(proxy.site);
    // The app itself stands in for the node that a balancer would turn to.
    const comeBackTo = action === "stop" ? { host: address.host, port: app.port } : address;
    const clients = await startClients(testbed, { address, comeBackTo, websockets, ...PACES[size] });
    const old = action === "stop" ? proxy.pids() : await operator.replaceable(proxy);
    if (action === "upgrade") await tell(clients, "startRequests");

    const began = Date.now();
    const [, processes] = await Promise.all([operator[action](proxy), watchLeave(old, { began, drainMs, size })]);
    await tell(clients, "finish");
    const { closes, closedAt, faults, failedReconnects, visits, finished } = await tell(clients, "report");
    const where = `${proxy.name}, ${action}`;
    const errors = [faults, (await tell(app.program, "report")).faults].flatMap((some) => describeErrors(where, some));
    const peak = peakPerSecond(closedAt);
    progress(
      `  ${where}${hasDeadline ? "" : " with no deadline"}: ${closedAt.length} closed, at most ${peak} a second`,
    );
    return { id, action, hasDeadline, closes, peak, processes, failedReconnects, visits, finished, errors };
  };
  return Testbed.use(measure, { backends: 0, needsTraffic: false });
}

/**
 * @param {object[]} results
 * @param {"upgrade" | "stop"} action
 * @param {import("../harness/options.js").Options} options
 */
function tabulate(results, action, { websockets, drain, size }) {
  const head = ["Contender", "Deadline", "Dropped", "Closed cleanly", "Peak reconnects a second"];
  const moments = [drain / 2, drain + MARGIN_MS[size] / 1000].map((seconds) => `Old processes at ${seconds} s`);
  const rowOf = ({ id, hasDeadline, closes, peak, processes, failedReconnects, visits }) => {
    const { 1006: dropped = 0, ...clean } = closes;
    return [
      ...[CONTENDERS[id].name, hasDeadline ? `${drain} s` : "none", whole(dropped), whole(sum(clean)), whole(peak)],
      ...[String(processes.halfway), String(processes.atEnd), figure(processes.goneAfter)],
      ...(action === "upgrade" ? [whole(sum(visits.failures) + failedReconnects)] : []),
    ];
  };
  return {
    title:
      `${action === "stop" ? "A stop" : "An upgrade"} with ${whole(websockets)} WebSockets open, half of them over TLS. ` +
      "Lower is better.\nA dropped one ended with no close frame, which its client sees as 1006.",
    rows: [
      [...head, ...moments, "Gone after, s", ...(action === "upgrade" ? ["Failed requests"] : [])],
      ...results.filter((result) => result.action === action).map(rowOf),
    ],
  };
}

/** @type {import("./index.js").Scenario} */
export const deploy = {
  summary: "what an upgrade and a stop of each proxy do to open WebSockets",

  async run(options) {
    const ids = options.contendersNamed ? options.contenders : DEFAULTS[options.size];
    requireAble("deploy", ids, Object.keys(OPERATORS));
    checkRoom({ connections: options.websockets + SPARE });
    const versions = await installContenders(ids);
    const results = [];
    for (const kind of CASES.filter(({ hasDeadline }) => hasDeadline || options.size !== "tiny")) {
      const isEndlessStop = kind.action === "stop" && !kind.hasDeadline;
      for (const id of ids.filter((id) => !(isEndlessStop && OPERATORS[id].alwaysEnds))) {
        results.push(await runCase(id, kind, options));
      }
    }
    return {
      versions,
      errors: results.flatMap(({ errors }) => errors),
      data: { results },
      tables: ["upgrade", "stop"].map((action) => tabulate(results, action, options)),
    };
  },
};

import { progress } from "../../bench/harness/progress.js";
import { whole } from "../../bench/harness/report.js";
import { CLUSTER_SECRET } from "../../testkit/acme-cluster.js";
import { startJetStream } from "../../testkit/bus.js";
import { makeCertificate } from "../../testkit/certificates.js";
import { startDaemon } from "../../testkit/daemon.js";
import { DEPLOY_SETTINGS, DeployRun, STEPS } from "../../testkit/load/deploys.js";
import { Random } from "../../testkit/random.js";
import { TRANSPORTS } from "../../testkit/transports.js";
import { firstErrors, lengthenTimeouts, VERSIONS } from "../load/platform.js";
import { loggedFaults } from "../logged-faults.js";

const KINDS = Object.keys(STEPS);
const DEPLOYS = { tiny: KINDS.length, usual: 50, full: 500 };
const ROUTERS = 3;

/** They share their routes, and between them use each transport that this machine has. */
async function startRouters(scope) {
  const bus = await startJetStream(scope);
  const certificate = makeCertificate();
  const transports = TRANSPORTS.filter(({ skip }) => !skip);
  const settings = { ...DEPLOY_SETTINGS, workers: 2, nats: [bus.url], cluster: { secret: CLUSTER_SECRET } };
  const routers = [];
  while (routers.length < ROUTERS) {
    const transport = transports[routers.length % transports.length].name;
    const router = await startDaemon(scope, { transport, certificate, settings });
    await router.waitForLog("sharing state over the bus");
    routers.push(router);
  }
  return routers;
}

/** @param {DeployRun} run */
function stepTable({ steps }) {
  const rowOf = (kind) => {
    const seconds = steps.filter(({ name, ended }) => name === kind && ended).map((it) => (it.ended - it.began) / 1000);
    return [kind, whole(seconds.length), Math.max(0, ...seconds).toFixed(1)];
  };
  return { title: "Steps", rows: [["Step", "Times", "Longest, s"], ...KINDS.map(rowOf)] };
}

/** @param {DeployRun} run */
function summaryOf({ steps, outcomes, drained, turnedAway, repeated }) {
  return (
    `In ${steps.length} deploys on ${ROUTERS} routers, ${whole(outcomes.count("request"))} requests and ` +
    `${whole(outcomes.messages)} messages went as planned. WebSockets closed with 1012: ${whole(drained)}. ` +
    `Streams refused unread by GOAWAY: ${turnedAway}. Deploys that were interrupted and repeated: ${repeated}. ` +
    `Failures: ${whole(outcomes.failures.length - drained - turnedAway)}.`
  );
}

/** @type {import("../checks.js").Check} */
export const check = {
  async run({ size, seed }, scope) {
    lengthenTimeouts(scope);
    const random = new Random(seed);
    const names = [];
    while (names.length < DEPLOYS[size]) names.push(...random.shuffle(KINDS));
    const routers = await startRouters(scope);
    const run = new DeployRun(scope, routers, random);
    await run.take(names.slice(0, DEPLOYS[size]), (name, number) => progress(`deploy ${number}: ${name}`));
    const isMeant = ({ msg, pid }) => / died$/.test(msg) && run.killed.has(pid);
    const faults = routers.flatMap((router, index) => loggedFaults(`router ${index + 1}`, router, isMeant));
    return {
      tables: [stepTable(run), { title: "Traffic", rows: run.outcomes.rows() }],
      notes: [summaryOf(run)],
      versions: VERSIONS,
      errors: firstErrors("deploys", [...faults, ...run.errors]),
      data: { steps: run.steps, ...run.outcomes },
    };
  },
};

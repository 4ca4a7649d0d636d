import { readFileSync, statSync, writeFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { eventually } from "../../testkit/waiting.js";

/** Both are short, so that freezes of a few seconds pass them. */
export const HUNG_SECONDS = 6;
export const TTL_SECONDS = 5;

/**
 * @typedef {object} Context
 * @property {import("../load/platform.js").Platform} platform
 * @property {import("./fault-injector.js").FaultInjector} injector
 * @property {import("./log-disk.js").LogDisk} disk
 * @property {object[]} nodes of the bus
 * @property {import("../../testkit/random.js").Random} random
 * @property {{master: {pid: number}, workers: {pid: number}[]}} status as the step begins
 */

/** @type {(context: Context) => Promise<void>} */
const aMoment = ({ random }) => delay(random.between(300, 2500));
/** @type {(context: Context) => Promise<void>} */
const pastTheTtl = ({ random }) => delay(TTL_SECONDS * 1000 + random.between(500, 1500));
/** @type {(context: Context) => number} */
const someWorker = ({ random, status }) => random.pick(status.workers).pid;
/** @type {(context: Context) => import("../load/apps.js").App} not the first, which is the only one on the passing routes */
const someApp = ({ random, platform }) => random.pick(platform.apps.slice(1));

/** @type {(context: Context) => object} the one that the router uses */
function usedNode({ platform, nodes }) {
  const { server } = platform.daemon.logs.findLast(({ msg }) => msg === "connected to the bus");
  return nodes.find(({ port }) => server.endsWith(`:${port}`));
}

/** @type {(context: Context, wanted: string | Function, action: () => unknown) => Promise<void>} */
async function untilLogged({ platform: { daemon } }, wanted, action) {
  const from = daemon.logs.length;
  await action();
  await daemon.waitForLog(wanted, { from });
}

/** @type {(context: Context) => Promise<void>} */
async function reload({ platform: { daemon } }) {
  const settings = JSON.parse(readFileSync(daemon.configFile, "utf8"));
  const balancing = settings.balancing === "least-connection" ? "round-robin" : "least-connection";
  writeFileSync(daemon.configFile, JSON.stringify({ ...settings, balancing }));
  const { changed } = await daemon.control.call("reload", {});
  if (!changed.includes("balancing")) throw new Error("the reload changed nothing");
}

/** @type {(context: Context) => Promise<unknown>} */
const upgrade = ({ platform }) => platform.daemon.control.call("upgrade", {});

/** @type {(context: Context) => Promise<void>} */
const killMaster = (context) =>
  untilLogged(context, "ready", () => context.injector.killMaster(context.status.master.pid));

/** @type {(context: Context, strike: () => Promise<void>) => Promise<void>} The upgrade may fail, but must end. */
async function duringUpgrade(context, strike) {
  const { platform, random } = context;
  const ended = ({ msg }) => msg === "upgraded" || msg === "the upgrade failed";
  await untilLogged(context, ended, async () => {
    await untilLogged(context, "upgrading", () => platform.daemon.signal("SIGUSR2"));
    await delay(random.between(0, 1500));
    await strike();
  });
}

/** @type {(nodes: object[], meanwhile: () => Promise<unknown>) => Promise<void>} */
async function withoutNodes(nodes, meanwhile) {
  await Promise.all(nodes.map((node) => node.kill()));
  await meanwhile();
  await Promise.all(nodes.map((node) => node.start()));
}

/** @type {(context: Context, meanwhile: () => Promise<unknown>) => Promise<void>} */
async function withFullDisk(context, meanwhile) {
  const { disk } = context;
  const isWarning = ({ cause }) => cause === "ENOSPC";
  await untilLogged(context, isWarning, () => disk.fill());
  await meanwhile();
  const { size } = statSync(disk.readable);
  await disk.free();
  await eventually(() => statSync(disk.readable).size > size, "the access log to be written again");
}

/** @type {Record<string, (context: Context) => Promise<unknown>>} */
export const STEPS = {
  "kill a worker": (context) => context.injector.killWorker(someWorker(context)),
  "kill every worker": ({ injector }) => Promise.all(injector.workers.map((pid) => injector.killWorker(pid))),
  "freeze a worker": (context) => context.injector.freezeWorker(someWorker(context), () => aMoment(context)),
  "freeze a worker until it is replaced"(context) {
    const pid = someWorker(context);
    const { daemon } = context.platform;
    return context.injector.freezeWorker(pid, () => daemon.waitForLog({ msg: "a worker died", pid }));
  },
  "kill the master": killMaster,
  "freeze the master past the TTL": (context) =>
    context.injector.freeze(context.status.master.pid, () => pastTheTtl(context)),
  "freeze the keeper": (context) => context.injector.freeze(context.platform.daemon.pid, () => aMoment(context)),
  "kill an app": (context) => context.injector.killApp(someApp(context), context.random.between(0, 1500)),
  "freeze an app": (context) => context.injector.freeze(someApp(context).pid, () => aMoment(context)),
  "kill the router's bus node": (context) => withoutNodes([usedNode(context)], () => aMoment(context)),
  "freeze the router's bus node past the TTL": (context) =>
    context.injector.freeze(usedNode(context).pid, () => pastTheTtl(context)),
  "kill the whole bus, and then the master": (context) =>
    withoutNodes(context.nodes, () => Promise.all([pastTheTtl(context), killMaster(context)])),
  reload,
  "reload with a worker frozen": (context) =>
    Promise.all([context.injector.freezeWorker(someWorker(context), () => aMoment(context)), reload(context)]),
  upgrade,
  "upgrade with a worker frozen": (context) =>
    Promise.all([context.injector.freezeWorker(someWorker(context), () => aMoment(context)), upgrade(context)]),
  "kill a worker during an upgrade": (context) =>
    duringUpgrade(context, () => context.injector.killWorker(context.random.pick(context.injector.workers))),
  "kill the old master during an upgrade": (context) =>
    duringUpgrade(context, () => context.injector.killMaster(context.status.master.pid)),
  "fill the log's disk": (context) => withFullDisk(context, () => aMoment(context)),
  "upgrade with the log's disk full": (context) => withFullDisk(context, () => upgrade(context)),
};

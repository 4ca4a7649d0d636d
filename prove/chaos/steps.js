import { readFileSync, statSync, writeFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { eventually } from "../../testkit/waiting.js";

/** Both are short, so that freezes of a few seconds pass them. */
export const HUNG_SECONDS = 6;
export const TTL_SECONDS = 5;

/**
 * @typedef {object} Scene
 * @property {import("../load/platform.js").Platform} platform
 * @property {import("./saboteur.js").Saboteur} saboteur
 * @property {import("./log-disk.js").LogDisk} disk
 * @property {object[]} nodes of the bus
 * @property {import("../dice.js").Dice} dice
 * @property {{master: {pid: number}, workers: {pid: number}[]}} status as the step begins
 */

/** @type {(scene: Scene) => Promise<void>} */
const aMoment = ({ dice }) => delay(dice.between(300, 2500));
/** @type {(scene: Scene) => Promise<void>} */
const pastTheTtl = ({ dice }) => delay(TTL_SECONDS * 1000 + dice.between(500, 1500));
/** @type {(scene: Scene) => number} */
const someWorker = ({ dice, status }) => dice.pick(status.workers).pid;
/** @type {(scene: Scene) => import("../load/apps.js").App} not the first, which is the only one on the passing routes */
const someApp = ({ dice, platform }) => dice.pick(platform.apps.slice(1));

/** @type {(scene: Scene) => object} the one that the router uses */
function usedNode({ platform, nodes }) {
  const { server } = platform.daemon.logs.findLast(({ msg }) => msg === "connected to the bus");
  return nodes.find(({ port }) => server.endsWith(`:${port}`));
}

/** @type {(scene: Scene, wanted: string | Function, action: () => unknown) => Promise<void>} */
async function untilLogged({ platform: { daemon } }, wanted, action) {
  const from = daemon.logs.length;
  await action();
  await daemon.waitForLog(wanted, { from });
}

/** @type {(scene: Scene) => Promise<void>} */
async function reload({ platform: { daemon } }) {
  const settings = JSON.parse(readFileSync(daemon.configFile, "utf8"));
  const balancing = settings.balancing === "least-connection" ? "round-robin" : "least-connection";
  writeFileSync(daemon.configFile, JSON.stringify({ ...settings, balancing }));
  const { changed } = await daemon.control.call("reload", {});
  if (!changed.includes("balancing")) throw new Error("the reload changed nothing");
}

/** @type {(scene: Scene) => Promise<unknown>} */
const upgrade = ({ platform }) => platform.daemon.control.call("upgrade", {});

/** @type {(scene: Scene) => Promise<void>} */
const killMaster = (scene) => untilLogged(scene, "ready", () => scene.saboteur.killMaster(scene.status.master.pid));

/** @type {(scene: Scene, strike: () => Promise<void>) => Promise<void>} The upgrade may fail, but must end. */
async function duringUpgrade(scene, strike) {
  const { platform, dice } = scene;
  const ended = ({ msg }) => msg === "upgraded" || msg === "the upgrade failed";
  await untilLogged(scene, ended, async () => {
    await untilLogged(scene, "upgrading", () => platform.daemon.signal("SIGUSR2"));
    await delay(dice.between(0, 1500));
    await strike();
  });
}

/** @type {(nodes: object[], meanwhile: () => Promise<unknown>) => Promise<void>} */
async function withoutNodes(nodes, meanwhile) {
  await Promise.all(nodes.map((node) => node.kill()));
  await meanwhile();
  await Promise.all(nodes.map((node) => node.start()));
}

/** @type {(scene: Scene, meanwhile: () => Promise<unknown>) => Promise<void>} */
async function withFullDisk(scene, meanwhile) {
  const { disk } = scene;
  const isWarning = ({ cause }) => cause === "ENOSPC";
  await untilLogged(scene, isWarning, () => disk.fill());
  await meanwhile();
  const { size } = statSync(disk.readable);
  await disk.free();
  await eventually(() => statSync(disk.readable).size > size, "the access log to be written again");
}

/** @type {Record<string, (scene: Scene) => Promise<unknown>>} */
export const STEPS = {
  "kill a worker": (scene) => scene.saboteur.killWorker(someWorker(scene)),
  "kill every worker": ({ saboteur }) => Promise.all(saboteur.workers.map((pid) => saboteur.killWorker(pid))),
  "freeze a worker": (scene) => scene.saboteur.freezeWorker(someWorker(scene), () => aMoment(scene)),
  "freeze a worker until it is replaced"(scene) {
    const pid = someWorker(scene);
    const { daemon } = scene.platform;
    return scene.saboteur.freezeWorker(pid, () => daemon.waitForLog({ msg: "a worker died", pid }));
  },
  "kill the master": killMaster,
  "freeze the master past the TTL": (scene) => scene.saboteur.freeze(scene.status.master.pid, () => pastTheTtl(scene)),
  "freeze the keeper": (scene) => scene.saboteur.freeze(scene.platform.daemon.pid, () => aMoment(scene)),
  "kill an app": (scene) => scene.saboteur.killApp(someApp(scene), scene.dice.between(0, 1500)),
  "freeze an app": (scene) => scene.saboteur.freeze(someApp(scene).pid, () => aMoment(scene)),
  "kill the router's bus node": (scene) => withoutNodes([usedNode(scene)], () => aMoment(scene)),
  "freeze the router's bus node past the TTL": (scene) =>
    scene.saboteur.freeze(usedNode(scene).pid, () => pastTheTtl(scene)),
  "kill the whole bus, and then the master": (scene) =>
    withoutNodes(scene.nodes, () => Promise.all([pastTheTtl(scene), killMaster(scene)])),
  reload,
  "reload with a worker frozen": (scene) =>
    Promise.all([scene.saboteur.freezeWorker(someWorker(scene), () => aMoment(scene)), reload(scene)]),
  upgrade,
  "upgrade with a worker frozen": (scene) =>
    Promise.all([scene.saboteur.freezeWorker(someWorker(scene), () => aMoment(scene)), upgrade(scene)]),
  "kill a worker during an upgrade": (scene) =>
    duringUpgrade(scene, () => scene.saboteur.killWorker(scene.dice.pick(scene.saboteur.workers))),
  "kill the old master during an upgrade": (scene) =>
    duringUpgrade(scene, () => scene.saboteur.killMaster(scene.status.master.pid)),
  "fill the log's disk": (scene) => withFullDisk(scene, () => aMoment(scene)),
  "upgrade with the log's disk full": (scene) => withFullDisk(scene, () => upgrade(scene)),
};

import { spawnSync } from "node:child_process";
import { constants, copyFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startBus } from "../contenders/router2g-bus.js";
import { ROUTER, router2g } from "../contenders/router2g.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { figure, times } from "../harness/report.js";
import { pairedRatio, summarise } from "../harness/statistics.js";
import { Testbed } from "../harness/testbed.js";
import { memoryOf, microsecondsBetween, threadTimes } from "../harness/usage.js";

/** In seconds: how long a router is left alone, and how long its CPU is then counted. */
const SIZES = {
  tiny: { workers: [1, 2], settle: 0, span: 0.2, commands: 2 },
  quick: { workers: [1, 6], settle: 25, span: 10, commands: 21 },
  full: { workers: [1, 6], settle: 30, span: 60, commands: 101 },
};

/**
 * The harness runs on Node too, and would take a share of the program's pages off the router's PSS. Extra certificates
 * would add the same long time to every start, and so flatter the ratio.
 * @param {string} folder
 */
function privateNode(folder) {
  copyFileSync(process.execPath, join(folder, "node"), constants.COPYFILE_FICLONE);
  return { PATH: folder + delimiter + process.env.PATH, NODE_EXTRA_CA_CERTS: undefined };
}

/** @type {(command: string[], env: object) => number} milliseconds */
function timeOf([program, ...args], env) {
  const began = performance.now();
  const { status, stderr } = spawnSync(program, args, { env: { ...process.env, ...env }, encoding: "utf8" });
  if (status !== 0) throw new Failure(`${program} failed: ${stderr}`);
  return performance.now() - began;
}

/** @type {(stateDir: string, env: object, rounds: number) => {bareMs: number, statusMs: number, ratio: number}} */
function timeStatus(stateDir, env, rounds) {
  const [bare, status] = [[], []];
  for (let round = 0; round < rounds; round++) {
    bare.push(timeOf(["node", "-e", "0"], env));
    status.push(timeOf(["node", ROUTER, "status", "--state-dir", stateDir], env));
  }
  const [bareMs, statusMs] = [bare, status].map((samples) => summarise(samples).median);
  return { bareMs, statusMs, ratio: pairedRatio(status, bare).median };
}

/** @type {(workers: number, size: typeof SIZES.quick) => Promise<object>} */
function measure(workers, { settle, span, commands }) {
  const run = async (testbed) => {
    const env = privateNode(testbed.folder);
    const contender = router2g("native", { flags: (await startBus(testbed)).flags });
    const start = (site) => contender.start({ ...site, launch: (command) => site.launch(command, env) }, testbed);
    testbed.backends = ["127.0.0.1:9"];
    const router = await testbed.startProxy({ ...contender, start }, { workers, pinned: false });
    const pids = router.pids();
    const startMB = memoryOf(pids).pss / 1024;
    await sleep(settle * 1000);
    const [before, began] = [threadTimes(pids), performance.now()];
    await sleep(span * 1000);
    const cpuPercent = microsecondsBetween(before, threadTimes(pids)) / (performance.now() - began) / 10;
    const pssMB = memoryOf(pids).pss / 1024;
    progress(`  ${workers} workers: ${figure(pssMB)} MB, ${figure(cpuPercent)}% of a core`);
    const status = timeStatus(router.site.folder, env, commands);
    return { workers, processes: pids.length, startMB, pssMB, cpuPercent, ...status };
  };
  return Testbed.use(run, { backends: 0, needsTraffic: false });
}

/** @type {import("./index.js").Scenario} */
export const footprint = {
  summary: "memory and CPU of an idle router2g, and how long a command takes",

  async run(options) {
    const size = SIZES[options.size];
    const versions = [await router2g("native").install()];
    const results = [];
    for (const workers of size.workers) results.push(await measure(workers, size));
    const head = ["Workers", "PSS when ready, MB", "PSS when idle, MB", "CPU, % of a core"];
    const rows = results.map((result) => [
      String(result.workers),
      ...[result.startMB, result.pssMB, result.cpuPercent, result.statusMs, result.bareMs].map(figure),
      times(result.ratio),
    ]);
    const title = "An idle router2g on a bus, with TLS: all its processes together. Lower is better.";
    const tables = [{ title, rows: [[...head, "status, ms", "node -e 0, ms", "Ratio"], ...rows] }];
    return { versions, errors: [], data: { results }, tables };
  },
};

import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "node:tls";
import { writeCertificates } from "../../testkit/many-certificates.js";
import { installContenders } from "../contenders/index.js";
import { command, router2g, statusOf } from "../contenders/router2g.js";
import { Failure } from "../harness/failure.js";
import { progress } from "../harness/progress.js";
import { figure } from "../harness/report.js";
import { Testbed } from "../harness/testbed.js";
import { memoryOf, threadTimes } from "../harness/usage.js";

const COUNT = { tiny: 120, other: 20_000 };
const IDLE_MS = { tiny: 50, other: 5000 };
const NAMES_CHECKED = 50;
const GIVE_UP_MS = 60_000;

async function secondsOf(work) {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** @returns {Promise<string>} the leaf in base64. Rejects unless it holds the name and chains to `ca`. */
async function leafFor({ site }, servername, ca) {
  const socket = connect({ host: "127.0.0.1", port: site.tlsPort, servername, ca });
  try {
    await once(socket, "secureConnect");
    return socket.getPeerCertificate().raw.toString("base64");
  } finally {
    socket.destroy();
  }
}

async function memory(router) {
  const { master, workers } = await statusOf(router);
  return { master: memoryOf([master.pid]).rss / 1024, worker: memoryOf([workers[0].pid]).rss / 1024 };
}

async function measure(testbed, transport, { directory, count, authority, firstPair }, idleMs) {
  const start = (flags) => testbed.startProxy(router2g(transport, { flags }), { pinned: false });
  const plain = await start([]);
  const before = await memory(plain);
  await plain.stop();

  let router;
  const startSeconds = await secondsOf(async () => (router = await start(["--tls-directory", directory])));
  const after = await memory(router);
  const checkNames = async () => {
    for (let step = 1; step <= NAMES_CHECKED; step++) {
      await leafFor(router, `site-${Math.floor(((count - 1) * step) / NAMES_CHECKED)}.test`, authority.ca);
    }
  };
  await checkNames();
  const reloadSeconds = await secondsOf(() => command(router, "reload"));

  const { cert, key, leaf } = authority.issue("site-0.test");
  const renewSeconds = await secondsOf(async () => {
    writeFileSync(`${firstPair}.key`, key);
    writeFileSync(`${firstPair}.crt`, cert);
    const deadline = Date.now() + GIVE_UP_MS;
    while (!leaf.replaceAll("\n", "").includes(await leafFor(router, "site-0.test", authority.ca))) {
      if (Date.now() > deadline) throw new Failure("the renewed certificate was never served.");
      await sleep(50);
    }
  });
  const upgradeSeconds = await secondsOf(() => command(router, "upgrade"));
  await checkNames();

  const { master } = await statusOf(router);
  const cpuMs = () => [...threadTimes([master.pid]).values()].reduce((sum, ns) => sum + ns / 1e6, 0);
  const cpuBefore = cpuMs();
  await sleep(idleMs);
  const idleCpu = ((cpuMs() - cpuBefore) / idleMs) * 100;
  await router.stop();
  const [workerMb, masterMb] = [after.worker - before.worker, after.master - before.master];
  return { startSeconds, reloadSeconds, workerMb, masterMb, renewSeconds, upgradeSeconds, idleCpu };
}

const COLUMNS = {
  startSeconds: "Start, s",
  reloadSeconds: "Unchanged reload, s",
  workerMb: "A worker's growth, MB",
  masterMb: "The master's, MB",
  renewSeconds: "A renewal is served, s",
  upgradeSeconds: "Upgrade, s",
  idleCpu: "Idle master, % of a core",
};

/** @type {import("./index.js").Scenario} */
export const certificates = {
  summary: "the start, a reload, a renewal, an upgrade and a worker's memory with 20,000 certificates",

  async run(options) {
    const transports = options.contenders.filter((id) => id === "native" || id === "portable");
    if (transports.length === 0) throw new Failure("certificates needs native or portable among --contenders.", 2);
    const versions = await installContenders(transports);
    const size = options.size === "tiny" ? "tiny" : "other";
    const count = COUNT[size];
    const results = [];
    const run = async (testbed) => {
      for (const inFolders of size === "tiny" ? [true] : [false, true]) {
        const layout = inFolders ? "a folder each" : "one folder";
        const directory = mkdtempSync(join(testbed.folder, "certificates-"));
        const authority = writeCertificates(directory, count, { inFolders });
        const files = {
          directory,
          count,
          authority,
          firstPair: join(directory, "site-0.test", inFolders ? "tls" : ""),
        };
        for (const transport of transports) {
          progress(`${transport}, ${layout}`);
          results.push({ transport, layout, ...(await measure(testbed, transport, files, IDLE_MS[size])) });
        }
      }
    };
    await Testbed.use(run, { backends: 0, needsTraffic: false });
    const rows = [
      ["Transport", "Files", ...Object.values(COLUMNS)],
      ...results.map((row) => [row.transport, row.layout, ...Object.keys(COLUMNS).map((key) => figure(row[key]))]),
    ];
    const title = `${count.toLocaleString("en-US")} P-256 certificates with an intermediate, and one worker.`;
    return { versions, errors: [], data: { results }, tables: [{ title, rows }] };
  },
};

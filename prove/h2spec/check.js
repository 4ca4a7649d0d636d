import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { progress } from "../../bench/harness/progress.js";
import { makeCertificate } from "../../bench/harness/tools.js";
import { startApp } from "../../testkit/backends.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { loggedFaults } from "../logged-faults.js";
import { SERVERS } from "./servers.js";
import { CASES, installSuite, runSuite, VERSION } from "./suite.js";

/**
 * One port of one server.
 * @typedef {object} Score
 * @property {string} server
 * @property {boolean} isTls
 * @property {boolean} isRouter
 * @property {Record<string, {title: string, rounds: number}>} missed the cases that it failed or that were skipped, by id
 */

/** Some cases race with the response. One counts as passed only if it passes every time. */
const ROUNDS = { tiny: 1, usual: 3, full: 20 };
/** On a port that also speaks HTTP/1.1, a wrong preface is a bad request in that. */
const WRONG_PREFACE = "http2/3.5/2";

/** @type {(isTls: boolean) => string} */
const carrier = (isTls) => (isTls ? "TLS" : "prior knowledge");

/**
 * @param {string} name
 * @param {import("./servers.js").Server} server
 * @param {boolean} isTls
 * @param {{rounds: number, folder: string}} plan
 * @returns {Promise<Score>}
 */
async function score(name, { port, tlsPort, router }, isTls, { rounds, folder }) {
  const missed = {};
  for (let round = 1; round <= rounds; round++) {
    const stem = join(folder, `${name}-${isTls ? "tls" : "plain"}-${round}`);
    for (const { id, title, verdict } of await runSuite(isTls ? tlsPort : port, isTls, stem)) {
      if (verdict !== "passed") (missed[id] ??= { title, rounds: 0 }).rounds++;
    }
  }
  progress(`${name}, ${carrier(isTls)}: ${CASES - Object.keys(missed).length} of ${CASES}`);
  return { server: name, isTls, isRouter: router !== undefined, missed };
}

/**
 * @param {Score} router
 * @returns {string[]}
 */
function lostCases({ server, isTls, missed }) {
  return Object.entries(missed)
    .filter(([id]) => isTls || id !== WRONG_PREFACE)
    .map(([id, { title }]) => `${server}, ${carrier(isTls)}, fails ${id} (${title})`);
}

/**
 * @param {Score[]} scores of each server, TLS first
 * @param {number} rounds
 * @returns {import("../checks.js").Outcome["tables"]}
 */
function tabulate(scores, rounds) {
  const names = [...new Set(scores.map(({ server }) => server))];
  const cells = (name, cell) => scores.filter(({ server }) => server === name).map(({ missed }) => `${cell(missed)}`);
  const passed = names.map((name) => [name, ...cells(name, (missed) => CASES - Object.keys(missed).length)]);
  const failures = Object.entries(Object.assign({}, ...scores.map(({ missed }) => missed)))
    .sort(([one], [other]) => one.localeCompare(other, "en", { numeric: true }))
    .map(([id, { title }]) => [
      `${id} ${title}`,
      ...names.map((name) => cells(name, (missed) => missed[id]?.rounds ?? 0).join(" / ")),
    ]);
  return [
    { title: `Cases of ${CASES} passed in every round`, rows: [["Server", "TLS", "Prior knowledge"], ...passed] },
    { title: `Rounds of ${rounds} not passed: TLS / prior knowledge`, rows: [["Case", ...names], ...failures] },
  ];
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: Object.keys(SERVERS),

  async run({ size, only, out }, scope) {
    await installSuite();
    const plan = { rounds: ROUNDS[size], folder: join(out, "h2spec") };
    mkdirSync(plan.folder, { recursive: true });
    // With a body of under five bytes, h2spec skips cases.
    const app = await startApp(scope, { name: "a body long enough to be held up by a window" });
    const setting = { scope, app, certificate: await makeCertificate(temporaryDirectory()) };
    const servers = [];
    for (const [name, start] of Object.entries(SERVERS)) {
      if (only?.includes(name) ?? true) servers.push({ name, ...(await start(setting)) });
    }

    const ports = servers.flatMap((server) => [true, false].map((isTls) => score(server.name, server, isTls, plan)));
    const scores = await Promise.all(ports);
    const errors = [
      ...scores.filter(({ isRouter }) => isRouter).flatMap(lostCases),
      ...servers.flatMap(({ name, router }) => (router ? loggedFaults(name, router) : [])),
    ];
    const versions = [`h2spec ${VERSION}`, ...servers.flatMap(({ version }) => version ?? [])];
    return { tables: tabulate(scores, plan.rounds), versions, errors, data: { rounds: plan.rounds, scores } };
  },
};

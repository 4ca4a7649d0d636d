// The process that fuzzes one part. `supervisor.js` starts it, and starts it again if an input kills it.
import { createHash } from "node:crypto";
import { openSync, readdirSync, readFileSync, writeFileSync, writevSync } from "node:fs";
import { join } from "node:path";
import { Random } from "../../../testkit/random.js";
import { GUIDES } from "../parts.js";
import { Coverage } from "./coverage.js";
import { Mutator } from "./mutator.js";
import { shrink } from "./shrink.js";
import { attempt, Costly, cpuSeconds, loadTarget } from "./trial.js";

const RUNS_PER_LOOK = 64;

const { part, seconds, seed, corpusFolder, currentFile } = JSON.parse(process.argv[2]);
const coverage = new Coverage(GUIDES[part]);
const target = await loadTarget(part);
const corpus = [];
const current = openSync(currentFile, "w");
const stamp = Buffer.alloc(8);
const faultsSeen = new Set();
const began = cpuSeconds();
let runs = 0;

const send = (message) => new Promise((resolve) => process.send(message, resolve));

const placeOf = (error) => error?.stack.match(/file:\S+:\d+/)?.[0];

/**
 * Notes the input first, so that the supervisor has it if it kills this process.
 * @param {string} text
 * @returns {Promise<Error | null>}
 */
function noteAndAttempt(text) {
  const input = Buffer.from(text, "latin1");
  stamp.writeUInt32BE(input.length, 0);
  stamp.writeUInt32BE(++runs % 2 ** 32, 4);
  writevSync(current, [stamp, input], 0);
  return attempt(target, input);
}

/**
 * @param {string} text
 * @param {Error} error
 */
async function reportFault(text, error) {
  const stillFails = async (shorter) => {
    const other = await noteAndAttempt(shorter);
    if (other === null || placeOf(other) !== placeOf(error)) return false;
    error = other;
    return true;
  };
  const shortest = error instanceof Costly ? text : await shrink(text, stillFails);
  coverage.takeNews();
  await send({ finding: { text: shortest, cause: error.stack } });
}

/**
 * Keeps an input that does something new, and reports the first that shows each fault.
 * @param {string} text
 * @param {boolean} [isSeed]
 */
async function tryInput(text, isSeed = false) {
  const error = await noteAndAttempt(text);
  const isNews = coverage.takeNews();
  if (error === null) {
    if (!isNews && !isSeed) return;
    corpus.push(text);
    if (!isSeed) writeFileSync(join(corpusFolder, createHash("sha1").update(text).digest("hex")), text, "latin1");
    return;
  }
  if (faultsSeen.has(placeOf(error))) return;
  faultsSeen.add(placeOf(error));
  await reportFault(text, error);
}

function report() {
  const unreached = coverage.unreached();
  const edges = coverage.places.length - unreached.length;
  return send({ progress: { runs, cpuSeconds: cpuSeconds() - began, edges, unreached, corpus: corpus.length } });
}

process.on("disconnect", () => process.exit(1));
const kept = readdirSync(corpusFolder).map((name) => readFileSync(join(corpusFolder, name), "latin1"));
for (const text of [...target.seeds, ...kept]) await tryInput(text, true);

const mutator = new Mutator(target, corpus, new Random(seed));
for (let spent = 0, reportedAt = 0; spent < seconds && corpus.length > 0; spent = cpuSeconds() - began) {
  for (let left = RUNS_PER_LOOK; left > 0; left--) await tryInput(mutator.next());
  if (spent < reportedAt + 1) continue;
  reportedAt = spent;
  await report();
  await new Promise(setImmediate);
}
await report();
process.exit(0);

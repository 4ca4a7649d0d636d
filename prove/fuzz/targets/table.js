// An input is a letter that picks the reader, and what that reads: a journal, or `routes.json`.
import assert from "node:assert/strict";
import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { OperatorError } from "#lib/base/errors";
import { readRoute } from "#lib/registry/announcement";
import { RoutesFile } from "#lib/registry/store/routes-file";
import { JournalReader } from "#lib/registry/store/journal-reader";
import { recordingLog } from "../../../test/processes/master/recording-log.js";
import { temporaryDirectory } from "../../../testkit/files.js";
import { diceOf } from "./cutting.js";
import { MESSAGE, MESSAGE_VALUES, MESSAGE_WORDS, Registrar, TLS_FIELDS } from "./registrar.js";
import { lines } from "./script.js";

const HEADER = '{"format":"router2g-table","version":1}\n';
const journalFile = join(temporaryDirectory(), "table.jsonl");
const stateDir = temporaryDirectory();

/** @param {unknown} error the one that a stored file may cause */
function expectNewerFormat(error) {
  if (!(error instanceof OperatorError && error.message.includes("written by a newer router2g"))) throw error;
}

/**
 * @param {string[]} pieces as another master appends them. The first holds the header.
 * @returns {Promise<{registrar: Registrar, counts: number[]} | null>}
 */
async function replay([first, ...later]) {
  writeFileSync(journalFile, first, "latin1");
  const [reader, registrar, faults] = [new JournalReader(journalFile), new Registrar(), []];
  // The reader would count an entry that fails halfway as a damaged line.
  const restore = (entry) => {
    try {
      registrar.registry.restore(entry, 0);
    } catch (error) {
      faults.push(error);
    }
  };
  try {
    if (!reader.readHeader()) return null;
    await reader.replay(restore);
    for (const piece of later) {
      appendFileSync(journalFile, piece, "latin1");
      await reader.replay(restore);
    }
  } catch (error) {
    expectNewerFormat(error);
    return null;
  } finally {
    reader.close();
  }
  if (faults.length > 0) throw faults[0];
  return { registrar, counts: [reader.offset, reader.lines, reader.damagedLines] };
}

/**
 * @param {string} text
 * @param {import("../../../testkit/random.js").Random} random
 */
async function journal(text, random) {
  const whole = await replay([text]);
  if (whole === null) return;
  const { registrar, counts } = whole;
  assert.deepEqual(counts.slice(0, 2), [text.lastIndexOf("\n") + 1, text.split("\n").length - 2]);
  const headerEnd = text.indexOf("\n") + 1;
  const cut = headerEnd + random.below(text.length - headerEnd);
  const growing = await replay([text.slice(0, cut), text.slice(cut)]);
  assert.deepEqual([growing.counts, growing.registrar.view()], [counts, registrar.view()]);

  registrar.registry.review("all");
  registrar.assertWorkersAgree();
  registrar.assertRestoredBy(registrar.registry.journalEntries());
  registrar.assertEmptiesCleanly();
}

/**
 * The file is used whole, or set aside with its bytes kept. What was used is saved so that it reads the same.
 * @param {string} text
 */
function addedRoutes(text) {
  const [file, log] = [new RoutesFile(stateDir), recordingLog()];
  let routes;
  for (const name of readdirSync(stateDir)) rmSync(join(stateDir, name));
  writeFileSync(join(stateDir, "routes.json"), text, "latin1");
  try {
    routes = file.read(log);
  } catch (error) {
    expectNewerFormat(error);
    return assert.equal(readFileSync(join(stateDir, "routes.json"), "latin1"), text);
  }
  if (log.lines.length > 0)
    return assert.deepEqual([routes, readFileSync(log.lines[0].moved_to, "latin1")], [null, text]);
  const rows = JSON.parse(Buffer.from(text, "latin1").toString().trim()).routes;
  assert.deepEqual(new Set(routes?.map(({ uri }) => uri)), new Set(rows.map(({ uri }) => readRoute(uri, true))));
  file.write(routes ?? []);
  assert.equal(JSON.stringify(file.read(log)), JSON.stringify(routes));
}

/** @type {Record<string, (text: string, random: import("../../../testkit/random.js").Random) => unknown>} */
const READERS = {
  J: journal,
  j: (text, random) => journal(HEADER + text, random),
  R: addedRoutes,
};

const routes = (version, route) => lines({ format: "router2g-routes", version, routes: [route] });
const SHORT = { host: "192.0.2.1", port: 8080, uris: ["a.test"] };
const put = (source, message, at) => ({ op: "put", source, at, message });

/** @type {import("../parts.js").Target} */
export const target = {
  run: (input) => READERS[input.toString("latin1", 0, 1)]?.(input.toString("latin1", 1), diceOf(input)),
  seeds: [
    `J${HEADER}${lines({ op: "confirmed", source: "bus", at: 1 }, put("bus", SHORT), { op: "restarted" })}`,
    `j${lines(put("bus", MESSAGE, 5), put("lease", SHORT), { op: "remove", source: "bus", message: SHORT })}`,
    `j${lines(put("bus", { ...SHORT, ...TLS_FIELDS }), { op: "vacant", uri: "*/a", at: 1 })}{"op":"pu`,
    `j${lines(put("lease", SHORT), { op: "options", uri: "a.test", balancing: "round-robin", route_service_url: "https://b" })}`,
    `R${routes(2, { uri: "a.test/b", host: "::1", port: 1, tls: true, server_name: "b", protocol: "http2" })}`,
    `R${routes(3, { uri: "*", host: "unix:/a", port: 0, protocol: "http1" })}`,
  ],
  words: [...MESSAGE_WORDS, "at", "tls", "server_name", "\n", "\xef\xbb\xbf"],
  values: [...MESSAGE_VALUES, 2, 3, 4, "put", "remove", "options", "bus", "lease", "config"],
  separator: "\n",
  longest: 6000,
};

import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { progress } from "../../bench/harness/progress.js";
import { makeCertificate } from "../../testkit/certificates.js";
import { startDaemon } from "../../testkit/daemon.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { DOWNSTREAMS } from "../../testkit/downstreams.js";
import { HTTP2_CLEARTEXT_DOWNSTREAM } from "../../testkit/http2-client.js";
import { Random } from "../../testkit/random.js";
import { loggedFaults } from "../logged-faults.js";
import { Scope } from "../../testkit/scope.js";
import { converseInHttp1 } from "./http1-client.js";
import { startGo, startNginx, startNode } from "./real-backends.js";
import { startScriptedHttp1 } from "./scripted-http1.js";
import { startScriptedHttp2 } from "./scripted-http2.js";
import { converseInStreams } from "./stream-client.js";
import { Verdict } from "./verdict.js";

/** In each round. A round's accounts stay in memory until it is judged, so a long run is many rounds. */
const CONNECTIONS = { tiny: 150, usual: 10_000, full: 10_000 };
const ROUNDS = { tiny: 1, usual: 1, full: 10 };
const LONGEST_ROUND_SECONDS = 60;
const AT_ONCE = 16;
const MOST_ERRORS = 25;
const TRANSPORTS = ["native", "portable"];
const BACKENDS = {
  node: startNode,
  go: (scope) => startGo(scope),
  "go-h2": (scope) => startGo(scope, "http2"),
  nginx: startNginx,
  scripted: startScriptedHttp1,
  "scripted-h2": startScriptedHttp2,
};
/** Plain HTTP/1.1 has two turns, since only it is spliced. */
const DOWNSTREAMS_IN_TURN = [DOWNSTREAMS[0], ...DOWNSTREAMS, HTTP2_CLEARTEXT_DOWNSTREAM];
/** For each stream. Behind the smaller ones, responses wait in the router. */
const WINDOWS = [4096, 65_535, 1024 * 1024];
const REQUEST_FATES = ["Accepted", "Refused", "Broken off", "Not reached"];
const TABLES = {
  downstream: ["Requests by downstream", REQUEST_FATES],
  request: ["Requests by mutation", REQUEST_FATES],
  response: ["Scripted responses by mutation", ["Accepted", "Refused", "Broken off"]],
  backend: ["Requests by backend", ["Logged", "Saw", "Bodies compared", "Could not read"]],
};

/**
 * Each connection comes from an address of its own, by which its lines are found in the log.
 * @param {{daemon: import("../../testkit/daemon.js").Daemon, hosts: string[], verdict: Verdict}} stage
 * @param {number} seed
 * @param {number} number
 */
async function converse({ daemon, hosts, verdict }, seed, number) {
  const [name, random] = [`c${number}`, new Random(seed).fork(number)];
  const downstream = DOWNSTREAMS_IN_TURN[number % DOWNSTREAMS_IN_TURN.length];
  const localAddress = `127.${1 + (number >> 14)}.${(number >> 7) & 127}.${1 + (number & 127)}`;
  try {
    const conversation = downstream.open
      ? await converseInHttp1(random, await downstream.open(daemon, { localAddress }), hosts, name)
      : await converseInStreams(
          random,
          await downstream.connect(daemon, { localAddress, window: random.pick(WINDOWS) }),
          hosts,
          name,
        );
    verdict.note({ name, downstream: downstream.name, address: localAddress }, conversation);
  } catch (error) {
    verdict.errors.push(`${name}, ${downstream.name}: ${error.message.slice(0, 300)}`);
  }
}

/**
 * @param {string[]} parts of one kind
 * @param {string[]} [only]
 * @returns {string[]} those that are named, or all if none is
 */
function chosen(parts, only = []) {
  const named = parts.filter((part) => only.includes(part));
  return named.length > 0 ? named : parts;
}

/**
 * @param {string} transport
 * @param {import("../options.js").Options} options
 * @param {Scope} scope
 * @returns {Promise<{verdict: Verdict, versions: string[], connections: number}>}
 */
async function tryTransport(transport, { seed, size, seconds, only, out }, scope) {
  const verdict = new Verdict();
  const backends = [];
  for (const name of chosen(Object.keys(BACKENDS), only)) {
    backends.push({ name, ...(await BACKENDS[name](scope, { seed, verdict })) });
  }
  const routes = backends.map(({ name, port, protocol }) => ({
    uri: `${name}.test`,
    targets: `127.0.0.1:${port}`,
    protocol,
  }));
  const log = join(temporaryDirectory(), "access.log");
  // There is one worker, so every client draws on the same pool.
  const settings = { routes, access_log: log, drain_timeout: "5s", timeouts: { half_closed: "1m" } };
  const daemon = await startDaemon(scope, { transport, certificate: makeCertificate(), settings });

  const stage = { daemon, verdict, hosts: routes.map(({ uri }) => uri) };
  const began = performance.now();
  let connections = 0;
  const isDone = () => (seconds ? performance.now() - began > seconds * 1000 : connections === CONNECTIONS[size]);
  const client = async () => {
    while (!isDone() && verdict.errors.length < MOST_ERRORS) await converse(stage, seed, connections++);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, client));
  await daemon.stop();

  const lines = readFileSync(log, "utf8").trim().split("\n").map(JSON.parse);
  const accounts = await Promise.all(
    backends.map(async (backend) => ({ ...backend, sightings: await backend.finish() })),
  );
  verdict.conclude(lines, accounts);
  verdict.errors.push(...loggedFaults("the router", daemon));
  for (const [downstream, { Accepted, Refused }] of verdict.counts.get("downstream") ?? []) {
    if (!Accepted || !Refused) verdict.errors.push(`${downstream} did not both accept and refuse requests`);
  }
  for (const { name } of backends) {
    if (!verdict.counts.get("backend")?.get(name)?.["Bodies compared"]) verdict.errors.push(`${name} read no request`);
  }
  if (verdict.errors.length > 0) copyFileSync(log, join(out, `boundaries-${transport}.log`));
  return { verdict, connections, versions: backends.flatMap(({ version }) => version ?? []) };
}

/**
 * @param {Verdict[]} verdicts
 * @returns {import("../checks.js").Outcome["tables"]} their counts, added up
 */
function tabulate(verdicts) {
  return Object.entries(TABLES).map(([key, [title, columns]]) => {
    const entries = verdicts.flatMap(({ counts }) => [...(counts.get(key) ?? [])]);
    const rowOf = (label, some) => [
      label,
      ...columns.map((column) =>
        some.reduce((sum, [, cells]) => sum + (cells[column] ?? 0), 0).toLocaleString("en-US"),
      ),
    ];
    const names = [...new Set(entries.map(([name]) => name))].sort();
    const rows = names.map((name) =>
      rowOf(
        name,
        entries.filter(([own]) => own === name),
      ),
    );
    return { title, rows: [["", ...columns], ...rows, rowOf("All", entries)] };
  });
}

/** @type {import("../checks.js").Check} */
export const check = {
  parts: [...TRANSPORTS, ...Object.keys(BACKENDS)],

  async run(options) {
    const [verdicts, versions, errors, connections] = [[], new Set(), [], {}];
    const rounds = options.seconds ? Math.ceil(options.seconds / LONGEST_ROUND_SECONDS) : ROUNDS[options.size];
    const seconds = options.seconds && options.seconds / rounds;
    for (const transport of chosen(TRANSPORTS, options.only)) {
      for (let seed = options.seed; seed < options.seed + rounds && errors.length < MOST_ERRORS; seed++) {
        progress(`The ${transport} transport, --seed ${seed}`);
        const tried = await Scope.use((scope) => tryTransport(transport, { ...options, seed, seconds }, scope));
        verdicts.push(tried.verdict);
        connections[transport] = (connections[transport] ?? 0) + tried.connections;
        for (const version of tried.versions) versions.add(version);
        errors.push(
          ...tried.verdict.errors.slice(0, MOST_ERRORS).map((error) => `${transport}, seed ${seed}: ${error}`),
        );
      }
    }
    const notes = [
      `Connections: ${Object.entries(connections)
        .map(([name, count]) => `${count} ${name}`)
        .join(", ")}.`,
    ];
    return { tables: tabulate(verdicts), notes, versions: [...versions], errors, data: { connections } };
  },
};

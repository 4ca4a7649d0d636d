// The harness's side of the app and the clients.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { freePorts } from "../harness/program.js";
import { whole } from "../harness/report.js";
import { BENCH } from "../harness/tools.js";
import { tell } from "../harness/commands.js";

export const WORKERS = 2;
/** For requests, and for a client that returns before its old connection has gone. */
export const SPARE = 500;

export const sum = (counts) => Object.values(counts).reduce((total, one) => total + one, 0);

/**
 * @param {import("../harness/testbed.js").Testbed} testbed
 * @param {(port: number) => string[]} [wrapper] a command that runs the rest
 * @returns {Promise<{program: import("../harness/program.js").MeasuredProgram, port: number, address: string}>}
 */
export async function startApp(testbed, wrapper = () => []) {
  const [port] = await freePorts(1);
  const command = [...wrapper(port), process.execPath, join(BENCH, "deploys/app.js")];
  const program = testbed.launch("the app", command, { env: { PORT: port } });
  await program.untilListening(port);
  return { program, port, address: `127.0.0.1:${port}` };
}

/**
 * @param {import("../harness/testbed.js").Site} site
 * @returns {import("./clients.js").Address}
 */
export function addressOf({ host, port, tlsPort, cert }) {
  return { host, port, tlsPort, ca: readFileSync(cert, "utf8") };
}

/**
 * @param {import("../harness/testbed.js").Testbed} testbed
 * @param {import("./clients.js").Plan} plan
 * @returns {Promise<import("../harness/program.js").MeasuredProgram>} once its WebSockets are open
 */
export async function startClients(testbed, plan) {
  const program = testbed.launch("the load", [
    process.execPath,
    join(BENCH, "deploys/clients.js"),
    JSON.stringify(plan),
  ]);
  await tell(program, "open");
  return program;
}

/**
 * @param {number[]} times in milliseconds, in order
 * @returns {number} the most that fall within one second, wherever it starts
 */
export function peakPerSecond(times) {
  let [peak, first] = [0, 0];
  times.forEach((time, last) => {
    while (time - times[first] >= 1000) first++;
    peak = Math.max(peak, last - first + 1);
  });
  return peak;
}

/**
 * @param {string} where
 * @param {Record<string, number>} counts by cause
 * @returns {string[]}
 */
export function describeErrors(where, counts) {
  return Object.entries(counts).map(([cause, times]) => `${where}: ${times} × ${cause}`);
}

/**
 * @param {string} where
 * @param {{faults: Record<string, number>, closes: Record<number, number>}} counters
 * @param {number} [allowedCode]
 * @returns {string[]} its faults, and its closes with any other code
 */
export function errorsOf(where, { faults, closes }, allowedCode) {
  const wrong = Object.entries(closes).filter(([code]) => Number(code) !== allowedCode);
  const wrongCloses = Object.fromEntries(wrong.map(([code, times]) => [`closed with ${code}`, times]));
  return describeErrors(where, { ...faults, ...wrongCloses });
}

/**
 * @param {Record<number, number>} closes
 * @returns {string}
 */
export function describeCloses(closes) {
  const parts = Object.entries(closes).map(([code, times]) => `${whole(times)} × ${code}`);
  return parts.join(", ") || "0";
}

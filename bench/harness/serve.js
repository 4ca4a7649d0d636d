// Runs a scenario's backend by itself, for a router of the user's own to route to.
import { once } from "node:events";
import { join } from "node:path";
import { Failure } from "./failure.js";
import { MeasuredProgram } from "./program.js";
import { progress } from "./progress.js";
import { buildTraffic, ROOT } from "./tools.js";

/** The scenarios that are served by one of the example apps, and not by the traffic backend. */
export const APPS = {
  fanout: ["examples/chat/server.js"],
  pubsub: ["examples/quotes/server.js", "--open-feed"],
};

/**
 * @param {string} scenario
 * @returns {Promise<string[]>}
 */
async function backendOf(scenario) {
  if (!APPS[scenario]) return [await buildTraffic(), "backend", "--direct"];
  const [file, ...flags] = APPS[scenario];
  return [process.execPath, join(ROOT, file), ...flags];
}

/**
 * Serves until a signal ends the harness.
 * @param {string} scenario
 * @param {number} port
 * @returns {Promise<never>}
 */
export async function serve(scenario, port) {
  const backend = new MeasuredProgram("the backend", [...(await backendOf(scenario)), "--port", String(port)]);
  await backend.untilLine((line) => line.includes(String(port)));
  progress(`The backend of ${scenario} is on 127.0.0.1:${port}. Route your router to it; Ctrl-C stops it.`);
  await once(backend.lines.stdout, "close");
  throw new Failure("the backend ended.");
}

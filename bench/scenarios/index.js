import { cost } from "./cost.js";
import { routes } from "./routes.js";
import { streams } from "./streams.js";

/**
 * @typedef {object} Scenario
 * @property {string} summary
 * @property {(options: import("../harness/options.js").Options) => Promise<import("../harness/report.js").Outcome>} run
 */

/** @type {Record<string, Scenario>} */
export const SCENARIOS = { cost, routes, streams };

import { whole } from "../../bench/harness/report.js";

/**
 * How many KiB a process may gain between the quiet after the warm-up and the quiet at the end. Compiled code and
 * tables of a fixed size go on filling, and malloc keeps much of what it has had back.
 */
export const ALLOWANCE = { objects: 3 * 1024, allocated: 3 * 1024, resident: 64 * 1024 };

/** @typedef {Record<string, import("./gauge.js").Reading>} Readings by role */

/** @type {(before: Readings, now: Record<string, number>) => string[]} */
export function keptDescriptors(before, now) {
  return Object.entries(now)
    .filter(([role, count]) => count > before[role].descriptors)
    .map(([role, count]) => `${role} has ${count} descriptors, and began with ${before[role].descriptors}`);
}

/** @type {(before: Readings, after: Readings) => string[]} */
export function keptMemory(before, after) {
  return Object.keys(after).flatMap((role) =>
    Object.entries(ALLOWANCE).flatMap(([measure, allowed]) => {
      const gain = after[role][measure] - before[role][measure];
      return gain > allowed ? `${role} gained ${whole(gain)} KiB (${measure}), and may gain ${whole(allowed)}` : [];
    }),
  );
}

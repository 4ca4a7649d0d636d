import type { Maintenance } from "../routing/changes.js";
import { duration, ranges, scalar } from "./kinds.js";
import { readValue } from "./layers.js";

const LONGEST_MESSAGE = 1000;
const DEFAULT_MESSAGE = "This site is down for maintenance, and will be back soon.";
const DEFAULT_RETRY_AFTER_MS = 300_000;

export const maintenanceMessage = scalar({
  what: `text of 1 to ${LONGEST_MESSAGE} characters`,
  mend: "Give a sentence or two for visitors, with no control characters.",
  secret: true,
  parse: (text) => (text !== "" && text.length <= LONGEST_MESSAGE && !/[^\P{Cc}\n\t]/u.test(text) ? text : null),
});
export const retryAfter = duration(1000);

/** `retry_after` is in milliseconds. Throws a `UsageError` that names the key. */
export function readMaintenance(given: { message?: string; retry_after?: number; allow?: string[] }): Maintenance {
  const wait = readValue(retryAfter, `${given.retry_after ?? DEFAULT_RETRY_AFTER_MS}ms`, "retry_after");
  return {
    message: readValue(maintenanceMessage, given.message ?? DEFAULT_MESSAGE, "message"),
    retryAfter: Math.ceil(wait / 1000),
    allow: readValue(ranges, given.allow ?? [], "allow"),
  };
}

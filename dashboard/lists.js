// What has lately happened: failures and events.
/** @import { EventRow, FailureRow } from "../lib/observe/dashboard/protocol.js" */
import { h } from "./dom.js";
import { count } from "./format.js";
import { badge, code, empty, routeLink, scroller, time } from "./parts.js";

/**
 * @param {FailureRow[]} failures
 * @param {boolean} linksRoutes
 */
export function failureList(failures, linksRoutes) {
  if (failures.length === 0) return empty("No failures", "A request that fails will show here, with its cause.");
  const items = failures.map((failure) => failureItem(linksRoutes ? failure : { ...failure, route: null }));
  return scroller("Failures", h("ul.log", {}, items));
}

/** @param {FailureRow} failure */
function failureItem({ at, status, request, route, endpoint, cause, detail, requestId }) {
  const where = [route !== null && routeLink(route), endpoint && code(endpoint), requestId && code(requestId)];
  return h(
    "li",
    { "data-key": `${at} ${requestId}` },
    time(at),
    status === null ? badge("warn", "retried") : badge(status >= 400 && status < 500 ? "warn" : "bad", String(status)),
    h(
      "div",
      {},
      h("p", {}, h("b", {}, cause), detail && ` (${detail})`, h("span.request", {}, request)),
      h("p.where", {}, where),
    ),
  );
}

/** @param {EventRow[]} events */
export function eventList(events) {
  if (events.length === 0) return empty("No events", "What the router logs about itself will show here.");
  const items = events.map(({ at, level, message, fields, times }) =>
    h(
      "li",
      { "data-key": `${at} ${message}` },
      time(at),
      badge(level === "info" ? "plain" : level === "warn" ? "warn" : "bad", level),
      h("div", {}, h("p", {}, h("b", {}, message), times > 1 && ` × ${count(times)}`), h("p.where", {}, fields)),
    ),
  );
  return scroller("Events", h("ul.log", {}, items));
}

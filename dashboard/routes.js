// The table of routes, and the drawer that one of them opens.
/** @import { EndpointRow, Rates, RouteDetail, RoutePage, RouteRow, SortKey, View } from "../lib/observe/dashboard/protocol.js" */
import { COLUMN_LABELS } from "./address.js";
import { h } from "./dom.js";
import { count, duration, rate } from "./format.js";
import { failureList } from "./lists.js";
import { badge, code, empty, facts, routeLink, table, time } from "./parts.js";

/** @type {[SortKey, (route: RouteRow) => string][]} */
const FIGURES = [
  ["endpoints", ({ endpoints }) => count(endpoints)],
  ["requests", ({ requests }) => rate(requests)],
  ["errors", ({ errors }) => rate(errors)],
  ["latency", ({ latency }) => duration(latency)],
  ["websockets", ({ websockets }) => count(websockets)],
];

/**
 * A narrow screen has room for one figure: the one that is sorted by.
 * @param {SortKey} column
 * @param {SortKey} sort
 */
function classesOf(column, sort) {
  if (column === "name" || column === "state") return "";
  return column === (sort === "name" || sort === "state" ? "requests" : sort) ? ".number" : ".number.wide";
}

/**
 * @param {RoutePage} page
 * @param {View} view
 */
export function routeTable(page, { sort, descending }) {
  if (page.matches === 0) {
    if (page.search !== "")
      return empty("No route matches", "Nothing has “", page.search, "” in its name, addresses or tags.");
    return empty(
      "No routes yet",
      "Add one with ",
      code("router2g route add app.localhost 127.0.0.1:3000"),
      ", or let an app register on the bus.",
    );
  }
  const headings = /** @type {SortKey[]} */ (Object.keys(COLUMN_LABELS)).map((key) => {
    const order = key === sort && (descending ? "descending" : "ascending");
    const button = h("button", { type: "button", "data-sort": key }, COLUMN_LABELS[key]);
    return h(`th${classesOf(key, sort)}`, { "aria-sort": order, "data-key": key }, button);
  });
  const rows = page.rows.map((route) => routeRow(route, sort));
  return [table(headings, rows), pager(page)];
}

/**
 * @param {RouteRow} route
 * @param {SortKey} sort
 */
function routeRow(route, sort) {
  const figures = FIGURES.map(([key, text]) =>
    h(`td${classesOf(key, sort)}${key === "errors" && route.errors > 0 ? ".alarm" : ""}`, {}, text(route)),
  );
  return h(
    "tr",
    { "data-key": route.name },
    h("td.name", {}, routeLink(route.name)),
    h("td", {}, stateOf(route)),
    figures,
  );
}

/** @param {RouteRow} route */
function stateOf({ endpoints, failing, drained, asleep }) {
  if (asleep === endpoints) return badge("plain", "asleep");
  if (failing === 0 && drained > 0)
    return badge("warn", drained === endpoints ? "drained" : `${drained} of ${endpoints} drained`);
  if (failing === 0) return badge("good", "serving");
  return failing === endpoints ? badge("bad", "failing") : badge("warn", `${failing} of ${endpoints} failing`);
}

/** @param {RoutePage} page */
function pager({ rows, matches, offset, page, pages }) {
  /** @type {(label: string, to: number) => HTMLElement} */
  const step = (label, to) => {
    // A button that is `disabled` would drop the keyboard's focus.
    const isThere = to >= 0 && to < pages;
    return h(
      "button",
      { type: "button", "data-page": isThere && String(to), "aria-disabled": String(!isThere) },
      label,
    );
  };
  const isCut = page === pages - 1 && offset + rows.length < matches && pages > 1;
  const range = `${count(offset + 1)}–${count(offset + rows.length)} of ${count(matches)}`;
  const text = pages === 1 ? `${count(matches)} ${matches === 1 ? "route" : "routes"}` : range;
  const steps = pages > 1 ? [step("Previous", page - 1), step("Next", page + 1)] : [];
  return h("footer", {}, h("span", {}, text, isCut && ". Search to reach the rest."), steps);
}

/** @param {RouteDetail} detail */
export function routeDetail({ row, facts: about, endpoints, failures }) {
  const lately = [h("h3", {}, "Recent failures"), failureList(failures, false)];
  if (!row)
    return [empty("Not in the table", "It has been removed or has expired, or it never was a route."), ...lately];
  const shown = endpoints.length < row.endpoints ? `, the first ${endpoints.length} of ${count(row.endpoints)}` : "";
  return [
    h(
      "div.summary",
      {},
      facts([["State", stateOf(row)], ...ratesOf(row), ["WebSockets", count(row.websockets)], ...about]),
    ),
    h("h3", {}, `Endpoints${shown}`),
    h("ul.endpoints", {}, endpoints.map(endpointItem)),
    ...lately,
  ];
}

/**
 * @param {Rates} rates
 * @returns {[string, string][]}
 */
function ratesOf({ requests, errors, latency }) {
  return [
    ["Req/s", rate(requests)],
    ["5xx/s", rate(errors)],
    ["Latency", duration(latency)],
  ];
}

/** @param {EndpointRow} endpoint */
function endpointItem(endpoint) {
  const { address, state, cause, detail, failedAt, tags } = endpoint;
  const tone = state === "serving" ? "good" : state === "failing" ? "bad" : state === "asleep" ? "plain" : "warn";
  const why = `: ${cause}${detail ? ` (${detail})` : ""}`;
  return h(
    "li",
    { "data-key": address },
    h("header", {}, code(address), badge(tone, state)),
    failedAt !== null && h(tone === "bad" ? "p.alarm" : "p.soft", {}, "Last failed at ", time(failedAt), why),
    facts([...ratesOf(endpoint), ["WebSockets", count(endpoint.websockets)], ...endpoint.facts]),
    tags.length > 0 &&
      h(
        "p.tags",
        {},
        tags.map(([name, value]) => h("span", {}, `${name}: `, h("b", {}, value))),
      ),
  );
}

// The view lives in the URL's fragment, so that it outlasts a reload and can be sent to someone.
/** @import { SortKey, View } from "../lib/observe/dashboard/protocol.js" */

/** @type {Record<SortKey, string>} */
export const COLUMN_LABELS = {
  name: "Route",
  state: "State",
  endpoints: "Endpoints",
  requests: "Req/s",
  errors: "5xx/s",
  latency: "Latency",
  websockets: "WebSockets",
};

/**
 * Whether a column starts with its highest value.
 * @param {SortKey} sort
 */
export const startsDescending = (sort) => sort !== "name";

/**
 * What makes no sense is read as the default, since the feed closes on a view that it cannot read.
 * @returns {View}
 */
export function viewIn(url = location.href) {
  const given = new URLSearchParams(new URL(url).hash.slice(1));
  const [column, order, page] = ["sort", "order", "page"].map((name) => given.get(name) ?? "");
  const sort = Object.hasOwn(COLUMN_LABELS, column) ? /** @type {SortKey} */ (column) : "state";
  return {
    search: (given.get("search") ?? "").trim().slice(0, 256),
    sort,
    descending: order === "desc" || (order !== "asc" && startsDescending(sort)),
    page: /^[1-9]\d{0,8}$/.test(page) ? Number(page) - 1 : 0,
    // No route's name holds a space or anything but ASCII.
    route:
      given
        .get("route")
        ?.replace(/[^!-~]/g, "?")
        .slice(0, 2048) || null,
  };
}

/**
 * The page's URL with this view, less its defaults.
 * @param {View} view
 */
export function urlOf({ search, sort, descending, page, route }) {
  const given = new URLSearchParams();
  if (search !== "") given.set("search", search);
  if (sort !== "state") given.set("sort", sort);
  if (descending !== startsDescending(sort)) given.set("order", descending ? "desc" : "asc");
  if (page > 0) given.set("page", String(page + 1));
  if (route !== null) given.set("route", route);
  return Object.assign(new URL(location.href), { hash: given.toString() }).href;
}

/**
 * Changes the view in place, with no new step for Back.
 * @param {Partial<View>} change
 */
export function replaceView(change) {
  history.replaceState({ isOverList: false }, "", urlOf({ ...viewIn(), ...change }));
}

/**
 * Notes on a new step of the history whether the one before it is the same list with no route open.
 * @param {string} [formerUrl]
 */
export function markStep(formerUrl) {
  if (history.state !== null) return;
  const isOverList = formerUrl !== undefined && urlOf(viewIn(formerUrl)) === urlOf({ ...viewIn(), route: null });
  history.replaceState({ isOverList }, "");
}

/** Takes back the step that opened the route, if there was one. Else Back would lead from the list to the same list. */
export function leaveRoute() {
  if (viewIn().route === null) return;
  if (history.state?.isOverList) history.back();
  else replaceView({ route: null });
}

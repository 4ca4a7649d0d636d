// Joins the feed, the controls and the sections.
/** @import { Point, Sections, SortKey, Update } from "../lib/observe/dashboard/protocol.js" */
import { COLUMN_LABELS, leaveRoute, markStep, replaceView, startsDescending, viewIn } from "./address.js";
import { charts } from "./charts.js";
import { certificatePanel } from "./certificates.js";
import { find, h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { age, clock } from "./format.js";
import { eventList, failureList } from "./lists.js";
import { busPanel, clusterPanel, counterList, workerTable } from "./panels.js";
import { badge } from "./parts.js";
import { routeDetail, routeTable } from "./routes.js";

const POINTS_KEPT = 900;
const TYPING_MS = 120;

const search = /** @type {HTMLInputElement} */ (find("#search"));
const sorter = /** @type {HTMLSelectElement} */ (find("#sort"));
const span = /** @type {HTMLSelectElement} */ (find("#span"));
const theme = /** @type {HTMLSelectElement} */ (find("#theme"));
const drawer = /** @type {HTMLDialogElement} */ (find("#drawer"));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** @type {Partial<Sections>} */
const sections = {};
/** @type {Point[]} */
let points = [];
let heardAt = 0;
let isPaused = false;
let typing = 0;

const feed = new Feed(viewIn(), { update: onUpdate, lost: onLost });

/**
 * @param {Update} update
 * @param {boolean} isFirst of a connection, which brings all the points that the router has
 */
function onUpdate({ now, points: news, ...changed }, isFirst) {
  heardAt = Date.now();
  points = [...(isFirst ? [] : points), ...news].slice(-POINTS_KEPT);
  const { summary, events, workers, counters, cluster, certificates } = /** @type {Sections} */ (
    Object.assign(sections, changed)
  );
  const { host, version, transport, health, startedAt } = summary;
  showLink("live", health === "ok" ? badge("good", "Healthy") : badge("warn", health), "");
  document.title = `router2g on ${host}`;
  render(find("#about"), `${host} · ${version} · ${transport} transport · up ${age(now - startedAt)}`);
  showCharts();
  showLists();
  if (changed.events) render(find("#events"), eventList(events));
  render(find("#workers"), workerTable(workers, summary));
  render(find("#certificates"), certificatePanel(certificates, now));
  render(find("#bus"), busPanel(summary));
  if (changed.cluster) render(find("#cluster"), clusterPanel(cluster));
  render(find("#counters"), counterList(counters));
  showRoute();
}

function onLost() {
  const what = heardAt
    ? `Cut off from the router. These figures are from ${clock(heardAt)}.`
    : "The router's feed does not answer. A proxy in between must pass on WebSockets and the Host.";
  showLink("lost", badge("bad", "Cut off"), `${what} Trying again…`);
}

/**
 * @param {"live" | "lost" | "paused"} link
 * @param {HTMLElement} state
 * @param {string} notice
 */
function showLink(link, state, notice) {
  document.body.dataset.link = link;
  render(find("#health"), state);
  for (const id of ["#notice", "#drawer-notice"]) render(find(id), notice || null);
}

function showCharts() {
  for (const chart of charts) chart.show(points, Number(span.value));
}

/** Their links hold the view, so they change with it. */
function showLists() {
  const { routes, failures } = sections;
  // A new connection may be sent the whole table before it has said what it looks for.
  if (routes?.search === feed.view.search) render(find("#routes"), routeTable(routes, feed.view));
  if (failures) render(find("#failures"), failureList(failures, true));
}

function showRoute() {
  const { route } = sections;
  render(find("#route"), route && route.name === feed.view.route ? routeDetail(route) : null);
}

function followAddress() {
  const view = viewIn();
  const { route } = view;
  const isOnlyClosing = route === null && JSON.stringify(view) === JSON.stringify({ ...feed.view, route });
  clearTimeout(typing);
  feed.look(view);
  if (isPaused && !isOnlyClosing) setPaused(false);
  if (search.value.trim() !== view.search) search.value = view.search;
  sorter.value = view.sort;
  render(find("#order"), view.descending ? "Descending" : "Ascending");
  showLists();
  if (route === null) return drawer.close();
  render(find("#route-title"), route);
  showRoute();
  if (!drawer.open) drawer.showModal();
}

/** @param {Partial<typeof feed.view>} change */
function changeList(change) {
  replaceView({ search: search.value.trim(), page: 0, ...change });
  followAddress();
}

/** @param {SortKey} sort the present one turns the order round */
function sortBy(sort) {
  changeList({ sort, descending: sort === feed.view.sort ? !feed.view.descending : startsDescending(sort) });
}

/** @param {boolean} paused */
function setPaused(paused) {
  isPaused = paused;
  render(find("#pause"), paused ? "Resume" : "Pause");
  if (paused) showLink("paused", badge("plain", "Paused"), "");
  listen();
}

/** A page that nobody can see costs the router nothing. */
function listen() {
  if (isPaused || document.hidden) feed.stop();
  else feed.start();
}

function applyTheme() {
  const isDark = theme.value === "auto" ? prefersDark.matches : theme.value === "dark";
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  showCharts();
}

/**
 * Keeps a choice from one visit to the next, if the browser allows.
 * @param {HTMLSelectElement} select
 * @param {() => void} apply
 */
function remember(select, apply) {
  select.addEventListener("change", apply);
  try {
    const kept = localStorage.getItem(select.id);
    for (const option of select.options) if (option.value === kept) option.selected = true;
    select.addEventListener("change", () => localStorage.setItem(select.id, select.value));
  } catch {
    // Storage is turned off, so the choice lasts for this visit.
  }
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => changeList({}), TYPING_MS);
});
find("#routes").addEventListener("click", ({ target }) => {
  const { sort, page } = /** @type {HTMLElement} */ (target).dataset;
  if (page) changeList({ page: Number(page) });
  if (sort) sortBy(/** @type {SortKey} */ (sort));
});
sorter.append(...Object.entries(COLUMN_LABELS).map(([value, label]) => h("option", { value }, `By ${label}`)));
sorter.addEventListener("change", () => sortBy(/** @type {SortKey} */ (sorter.value)));
find("#order").addEventListener("click", () => sortBy(feed.view.sort));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey || drawer.open) return;
  event.preventDefault();
  search.focus();
});
drawer.addEventListener("click", ({ target, offsetX }) => target === drawer && offsetX < 0 && drawer.close());
drawer.addEventListener("close", () => {
  if (drawer.open) return;
  leaveRoute();
  feed.look({ route: null });
});
find("#pause").addEventListener("click", () => setPaused(!isPaused));
document.addEventListener("visibilitychange", listen);
addEventListener("hashchange", ({ oldURL }) => {
  markStep(oldURL);
  followAddress();
});
prefersDark.addEventListener("change", applyTheme);
remember(span, showCharts);
remember(theme, applyTheme);

applyTheme();
markStep();
followAddress();
listen();

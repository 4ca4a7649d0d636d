import { setTimeout as sleep } from "node:timers/promises";
import type { WebSocket } from "ws";
import { RECENT_EVENTS } from "../../base/log.js";
import type { Counts } from "../counters.js";
import { Activity } from "./activity.js";
import { ClusterWatch } from "./cluster-watch.js";
import { recentFailures } from "./failures.js";
import { countersOf, summaryOf, workersOf } from "./overview.js";
import type { Sections, View } from "./protocol.js";
import { searchRoutes } from "./route-search.js";
import { RouteViews } from "./route-views.js";
import type { DashboardSource } from "./source.js";
import { STEP_MS, type Timeline } from "./timeline.js";
import { Viewer } from "./viewer.js";

/** Workers tell their memory and loop delay only when asked. This is as often as a scrape would ask. */
const VITALS_EVERY_MS = 15_000;
/** Periodic refreshes of searches take at most a hundredth of the master's time, however many viewers there are. */
const COOLDOWN_FACTOR = 100;
/** Answers to viewers who keep changing their view take a fifth at most. */
const ANSWER_COOLDOWN_FACTOR = 4;

/** The connected dashboard viewers, and the work that is done only while there are any. */
export class ViewerSet {
  private readonly viewers = new Set<Viewer>();
  private readonly activity = new Activity(performance.now(), this.source.isError);
  private readonly clusterWatch: ClusterWatch;
  private vitalsAt = -Infinity;
  private isSearching = false;
  private cooldownUntil = 0;
  private tickedAt = 0;

  constructor(
    private readonly source: DashboardSource,
    private readonly timeline: Timeline,
    private readonly onEmpty: () => void,
  ) {
    this.clusterWatch = new ClusterWatch(source.settings());
  }

  get size(): number {
    return this.viewers.size;
  }

  admit(socket: WebSocket, isStillAuthorised: () => boolean): void {
    const viewer = new Viewer(socket, isStillAuthorised, () => void this.search());
    this.viewers.add(viewer);
    socket.on("close", () => {
      this.viewers.delete(viewer);
      if (this.viewers.size > 0) return;
      this.clusterWatch.stop();
      this.onEmpty();
    });
    this.update([viewer]);
    void this.search();
  }

  disconnect(): void {
    for (const viewer of this.viewers) viewer.disconnect();
  }

  add(counts: Counts): void {
    this.activity.add(counts);
  }

  tick(now: number): void {
    this.tickedAt = now;
    this.activity.age(now);
    if (now - this.vitalsAt >= VITALS_EVERY_MS) {
      this.vitalsAt = now;
      void this.source.workers.sync();
    }
    for (const viewer of this.viewers) viewer.check(now);
    this.update([...this.viewers]);
    void this.search();
  }

  private update(viewers: Viewer[]): void {
    const { source, timeline } = this;
    const opened = [...this.viewers].flatMap(({ view }) => view.route ?? []);
    this.activity.detail(opened, performance.now());
    const routes = new RouteViews(source, this.activity);
    const overview: Omit<Sections, "routes" | "route"> = {
      summary: summaryOf(source),
      failures: recentFailures(source),
      events: RECENT_EVENTS.newestFirst,
      workers: workersOf(source),
      counters: countersOf(source),
      cluster: this.clusterWatch.cluster,
      certificates: source.certificates(),
    };
    for (const viewer of viewers.filter(({ isKeepingUp }) => isKeepingUp)) {
      const { result, view } = viewer;
      viewer.send(timeline.since(viewer.pointsSeen), {
        ...overview,
        routes: result ? routes.page(result.found, result.view.search) : undefined,
        route: view.route === null ? null : routes.detail(view.route),
      });
      viewer.pointsSeen = timeline.length;
    }
  }

  /** One search runs at a time. A viewer who has changed the view goes first, and is answered at once. */
  private async search(): Promise<void> {
    if (this.isSearching) return;
    this.isSearching = true;
    for (;;) {
      const queue = [...this.viewers].filter(({ isKeepingUp }) => isKeepingUp);
      queue.sort((a, b) => a.searchedAt - b.searchedAt);
      const waiting = queue.find(({ view, result }) => view !== result?.view);
      const isRefreshDue = this.cooldownUntil <= this.tickedAt && queue[0]?.searchedAt < this.tickedAt;
      if (waiting) await this.answer(waiting);
      else if (isRefreshDue) await this.refresh(queue[0]);
      else break;
    }
    this.isSearching = false;
  }

  /** Repeats a viewer's search within the time budget. With a small table, one tick's budget covers every viewer. */
  private async refresh(viewer: Viewer): Promise<void> {
    const cooldownFrom = Math.max(this.cooldownUntil, this.tickedAt - STEP_MS);
    this.cooldownUntil = cooldownFrom + (await this.searchFor(viewer)) * COOLDOWN_FACTOR;
  }

  private async answer(viewer: Viewer): Promise<void> {
    const { view, result } = viewer;
    viewer.searchedAt = performance.now();
    if (result && listSameRoutes(result.view, view)) result.view = view;
    else await this.searchFor(viewer);
    const began = performance.now();
    this.update([viewer]);
    await sleep((performance.now() - began) * ANSWER_COOLDOWN_FACTOR);
  }

  /** Runs a viewer's search, and returns the milliseconds of work that it took. */
  private async searchFor(viewer: Viewer): Promise<number> {
    const { view } = viewer;
    const measure = new RouteViews(this.source, this.activity).measure(view.sort);
    const found = await searchRoutes(this.source.registry.routes, { ...view, measure });
    viewer.result = { view, found };
    viewer.searchedAt = performance.now();
    return found.busyMs;
  }
}

function listSameRoutes(a: View, b: View): boolean {
  return a.search === b.search && a.sort === b.sort && a.descending === b.descending && a.page === b.page;
}

import { NO_ROUTE, OTHER_ROUTES, RouteSeries } from "./route-series.js";

/** How many dropped series are remembered for each slot. */
const DROPPED_PER_SLOT = 4;
/** With more slots than this, the search for removed routes is limited to a hundredth of the master's time. */
const FEW_SLOTS = 1000;
const COOLDOWN_FACTOR = 100;

interface SeriesSlot {
  /** As the last scrape gave it. */
  scraped: RouteSeries | null;
  /** Counted since. */
  unscraped: RouteSeries | null;
  /** The number of the last report that named the route. */
  countedIn: number;
}

export interface SavedSeries {
  series: RouteSeries[];
  /** A master of an earlier release may not send these two. */
  unscraped?: RouteSeries[];
  dropped?: RouteSeries[];
}

/**
 * Decides which routes have their own series in `/metrics`. When all slots are taken, a removed route loses its slot.
 * Prometheus must count each request once. So counts that were scraped under a route's name never move to `(other)`,
 * where `rate()` would count them again, while unscraped counts do. A route that returns continues from its last
 * scraped values, since a reset to zero could go unnoticed between two scrapes.
 */
export class SeriesTable {
  readonly unrouted = new RouteSeries(NO_ROUTE);
  private readonly slots = new Map<string, SeriesSlot>();
  /** The oldest first. */
  private readonly dropped = new Map<string, RouteSeries>();
  private overflow: RouteSeries | null = null;
  private reports = 0;
  private nextSearchAt = 0;

  constructor(
    private readonly maxRoutes: () => number,
    private readonly isInUse: (route: string) => boolean,
  ) {}

  /** Gives slots to a report's routes. Call it before `countedUnder`, since it may also free a slot. */
  admit(routes: string[]): void {
    const countedIn = ++this.reports;
    const newcomers = new Set<string>();
    for (const route of routes) {
      const slot = this.slots.get(route);
      if (slot) slot.countedIn = countedIn;
      else newcomers.add(route);
    }
    let gone: string[] | undefined;
    for (const route of newcomers) {
      if (this.isFull && (gone ??= this.findGone()).length > 0 && this.isInUse(route)) {
        while (this.isFull && gone.length > 0) this.free(gone.pop() as string);
      }
      if (!this.isFull) this.slotOf(route);
    }
  }

  /** Where to add a route's counts. */
  countedUnder(route: string): RouteSeries {
    const slot = this.slots.get(route);
    return slot ? (slot.unscraped ??= new RouteSeries(route)) : this.others;
  }

  /** The value of the label `route` for this route. */
  labelOf(route: string): string {
    return this.slots.has(route) ? route : OTHER_ROUTES;
  }

  /** Every series but `unrouted`, for a scrape. */
  scrape(): RouteSeries[] {
    const own = Array.from(this.slots, ([route, slot]) => {
      slot.scraped ??= new RouteSeries(route);
      if (slot.unscraped) slot.scraped.addAll(slot.unscraped);
      slot.unscraped = null;
      return slot.scraped;
    });
    return own.concat(this.overflow ?? []);
  }

  save(): SavedSeries {
    const slots = [...this.slots.values()];
    return {
      series: [this.unrouted, ...slots.flatMap(({ scraped }) => scraped ?? [])].concat(this.overflow ?? []),
      unscraped: slots.flatMap(({ unscraped }) => unscraped ?? []),
      dropped: [...this.dropped.values()],
    };
  }

  /** Adds to what has been counted here. */
  restore({ series, unscraped = [], dropped = [] }: SavedSeries): void {
    const scrapedIn = (route: string): RouteSeries => (this.slotOf(route).scraped ??= new RouteSeries(route));
    for (const one of series) {
      const { route } = one.labels;
      (route === NO_ROUTE ? this.unrouted : route === OTHER_ROUTES ? this.others : scrapedIn(route)).addAll(one);
    }
    for (const one of unscraped) {
      this.slotOf(one.labels.route);
      this.countedUnder(one.labels.route).addAll(one);
    }
    for (const one of dropped) {
      const { route } = one.labels;
      if (this.slots.has(route)) scrapedIn(route).addAll(one);
      else this.dropped.set(route, new RouteSeries(route).addAll(one));
    }
  }

  private get isFull(): boolean {
    return this.slots.size >= this.maxRoutes();
  }

  private get others(): RouteSeries {
    return (this.overflow ??= new RouteSeries(OTHER_ROUTES));
  }

  private slotOf(route: string): SeriesSlot {
    let slot = this.slots.get(route);
    if (slot) return slot;
    slot = { scraped: this.dropped.get(route) ?? null, unscraped: null, countedIn: this.reports };
    this.dropped.delete(route);
    this.slots.set(route, slot);
    return slot;
  }

  /** The routes that hold a slot and are no longer in use, with the longest idle last. */
  private findGone(): string[] {
    const began = performance.now();
    if (began < this.nextSearchAt || this.maxRoutes() === 0) return [];
    const gone: [route: string, countedIn: number][] = [];
    for (const [route, { countedIn }] of this.slots) if (!this.isInUse(route)) gone.push([route, countedIn]);
    gone.sort(([, a], [, b]) => b - a);
    if (this.slots.size > FEW_SLOTS) this.nextSearchAt = began + (performance.now() - began) * COOLDOWN_FACTOR;
    return gone.map(([route]) => route);
  }

  private free(route: string): void {
    const { scraped, unscraped } = this.slots.get(route) as SeriesSlot;
    this.slots.delete(route);
    if (unscraped) this.others.addAll(unscraped);
    if (!scraped) return;
    this.dropped.set(route, scraped);
    for (const oldest of this.dropped.keys()) {
      if (this.dropped.size <= this.maxRoutes() * DROPPED_PER_SLOT) break;
      this.dropped.delete(oldest);
    }
  }
}

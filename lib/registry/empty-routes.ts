import type { TableChange } from "../routing/changes.js";
import type { JournalEntry } from "./journal-entry.js";
import type { RouteMap } from "./route-map.js";
import { type Downtime, type LossCause, LOSSES, type Reservation, type RouteRecord } from "./route.js";

/** A publisher can make up names at any rate. Past this many in one queue, the oldest ends early. */
const MOST_QUEUED = 100_000;
const MOST_DEPARTURES = 2000;

/** Routes, each with its own downtime, oldest first. */
type Queue = Map<RouteRecord, Downtime>;

/**
 * Moves a route that has no endpoint in service through its states, and tells the workers. The state is the route's own:
 * the queues here only say whose time is up next.
 */
export class EmptyRoutes {
  /** In milliseconds; 0 skips the state. `awaited` is the first part of `empty`. A reservation lasts as its cause says. */
  durations: Record<"awaited" | "empty" | LossCause, number> = { awaited: 0, empty: 0, expired: 0, evicted: 0 };
  /** False while the journal is replayed, since what that empties was emptied long ago. */
  isRunning = false;
  private awaited: Queue = new Map();
  private empty: Queue = new Map();
  private readonly departed: Queue = new Map();
  private readonly reserved: Record<LossCause, Map<RouteRecord, Reservation>> = {
    expired: new Map(),
    evicted: new Map(),
  };

  constructor(
    private readonly routes: RouteMap,
    private readonly events: { change(change: TableChange): void; record(entry: JournalEntry): void },
    private readonly most = MOST_QUEUED,
  ) {}

  get reservationCount(): number {
    return this.reserved.expired.size + this.reserved.evicted.size;
  }

  *reservations(): Generator<Reservation> {
    for (const cause of LOSSES) yield* this.reserved[cause].values();
  }

  /** When each of the routes that went out of service last did so, in milliseconds since 1970. */
  departures(): Map<string, number> {
    return new Map(Array.from(this.departed, ([{ key }, { leftAt }]) => [key, leftAt ?? 0]));
  }

  /** Each route whose `durations.empty` is running, and since when. */
  clocks(): [route: string, since: number][] {
    return Array.from(this.empty, ([{ key }, { since }]) => [key, since]);
  }

  /** Its last endpoint in service has gone or been drained: by `loss`, if nobody asked for that. */
  onOutOfService(route: RouteRecord, loss?: LossCause): void {
    const downtime = downtimeOf(route);
    downtime.isDrained = !route.empty;
    if (this.isRunning) {
      const now = performance.now();
      this.startClock(route, now, now);
      this.noteDeparture(route, downtime);
    }
    if (loss && this.durations[loss] > 0) this.addReservation(route, { route: route.key, cause: loss, at: Date.now() });
    this.publish(route);
  }

  /** Workers need not be told: the route's endpoint says so. */
  onInService(route: RouteRecord): void {
    if (route.downtime === null) return;
    if (this.dropReservation(route)) this.events.record({ op: "freed", route: route.key });
    for (const queue of [this.awaited, this.empty, this.departed]) queue.delete(route);
    route.downtime = null;
  }

  /** Keeps the URI of a route that has no endpoint, lest another app get its requests. */
  reserve({ route: key, cause, at }: Reservation): void {
    if (this.routes.has(key)) return;
    const route = this.routes.findOrCreate(key);
    this.addReservation(route, { route: key, cause, at });
    for (const change of route.changes()) this.events.change(change);
  }

  free(key: string): void {
    const route = this.routes.find(key);
    if (!route || !this.dropReservation(route)) return;
    this.events.record({ op: "freed", route: key });
    this.publish(route);
  }

  /** Takes on the `clocks` of another master. */
  adopt(clocks: [route: string, since: number][], now: number): void {
    for (const [key, since] of clocks) {
      if (this.routes.has(key) || since + this.durations.empty <= now) continue;
      const route = this.routes.findOrCreate(key);
      this.startClock(route, since, now);
      for (const change of route.changes()) this.events.change(change);
    }
    this.empty = new Map([...this.empty].sort(([, one], [, other]) => one.since - other.since));
    this.awaited = new Map([...this.empty].filter(([, { phase }]) => phase === "awaited"));
  }

  expire(now: number): void {
    for (const [route, downtime] of this.empty) {
      if (downtime.since + this.durations.empty > now && this.empty.size <= this.most) break;
      this.empty.delete(route);
      this.awaited.delete(route);
      downtime.phase = "gone";
      this.publish(route);
    }
    for (const [route, downtime] of this.awaited) {
      if (downtime.since + this.durations.awaited > now) break;
      this.awaited.delete(route);
      downtime.phase = "empty";
      this.publish(route);
    }
  }

  /** `now` is in milliseconds since 1970. */
  expireReservations(now: number): void {
    for (const cause of LOSSES) {
      for (const [route, { at }] of this.reserved[cause]) {
        // A clock that is set far back must not keep a URI for as long.
        if (Math.abs(now - at) < this.durations[cause] && this.reserved[cause].size <= this.most) break;
        this.dropReservation(route);
        this.publish(route);
      }
    }
  }

  private startClock(route: RouteRecord, since: number, now: number): void {
    if (this.durations.empty === 0) return;
    const downtime = downtimeOf(route);
    downtime.since = since;
    downtime.phase = since + this.durations.awaited > now ? "awaited" : "empty";
    this.awaited.delete(route);
    this.empty.delete(route);
    this.empty.set(route, downtime);
    if (downtime.phase === "awaited") this.awaited.set(route, downtime);
  }

  private noteDeparture(route: RouteRecord, downtime: Downtime): void {
    downtime.leftAt = Date.now();
    this.departed.delete(route);
    if (this.departed.set(route, downtime).size <= MOST_DEPARTURES) return;
    // Many at once, since finding a Map's first key takes a walk over those that were deleted.
    for (const [oldest, itsDowntime] of this.departed) {
      if (this.departed.size <= MOST_DEPARTURES * 0.9) break;
      this.departed.delete(oldest);
      itsDowntime.leftAt = null;
      this.prune(oldest);
    }
  }

  private addReservation(route: RouteRecord, reservation: Reservation): void {
    this.dropReservation(route);
    downtimeOf(route).reservation = reservation;
    this.reserved[reservation.cause].set(route, reservation);
    this.events.record({ op: "reserved", ...reservation });
  }

  private dropReservation(route: RouteRecord): boolean {
    const { downtime } = route;
    if (!downtime?.reservation) return false;
    this.reserved[downtime.reservation.cause].delete(route);
    downtime.reservation = null;
    return true;
  }

  private publish(route: RouteRecord): void {
    this.events.change({ op: "state", route: route.key, state: route.idleState });
    this.prune(route);
  }

  private prune(route: RouteRecord): void {
    if (route.idleState === "gone" && route.downtime?.leftAt === null) route.downtime = null;
    this.routes.prune(route);
  }
}

function downtimeOf(route: RouteRecord): Downtime {
  return (route.downtime ??= { phase: "gone", since: 0, leftAt: null, reservation: null, isDrained: false });
}

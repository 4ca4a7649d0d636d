import type { TableChange } from "../routing/changes.js";
import type { JournalEntry } from "./journal-entry.js";
import type { RouteMap } from "./route-map.js";
import { type Downtime, type LossCause, LOSSES, type Reservation, type RouteRecord } from "./route.js";

/** A publisher can make up names at any rate. Past this many in one queue, the oldest ends early. */
const MOST_QUEUED = 100_000;
const MOST_DEPARTURES = 2000;

/** Oldest first. */
type Queue = Set<Downtime>;

/**
 * Moves a route that has no endpoint in service through its states, and tells the workers. The state is the route's own:
 * the queues here only say whose time is up next.
 */
export class EmptyRoutes {
  /** In milliseconds; 0 skips the state. `awaited` is the first part of `empty`. A reservation lasts as its cause says. */
  durations: Record<"awaited" | "empty" | LossCause, number> = { awaited: 0, empty: 0, expired: 0, evicted: 0 };
  /** False while the journal is replayed, since what that empties was emptied long ago. */
  isRunning = false;
  /** A route's own `timeouts.next_endpoint`, which replaces `durations.awaited`. */
  waitOf: (route: string) => number | undefined = () => undefined;
  /** The routes that have one, and how long it is. They fall due in no order. */
  private readonly ownWaits = new Map<Downtime, number>();
  private awaited: Queue = new Set();
  private empty: Queue = new Set();
  private readonly departed: Queue = new Set();
  private readonly reserved: Record<LossCause, Map<Downtime, Reservation>> = {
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
    return new Map(Array.from(this.departed, ({ route, leftAt }) => [route.key, leftAt ?? 0]));
  }

  /** Each route whose `durations.empty` is running, and since when. */
  clocks(): [route: string, since: number][] {
    return Array.from([...this.empty, ...this.ownWaits.keys()], ({ route, since }) => [route.key, since]);
  }

  /** Its last endpoint in service has gone or been drained: by `loss`, if nobody asked for that. */
  onOutOfService(route: RouteRecord, loss?: LossCause): void {
    const downtime = downtimeOf(route);
    downtime.isDrained = !route.empty;
    if (this.isRunning) {
      const now = performance.now();
      this.startClock(route, now, now);
      this.noteDeparture(downtime);
    }
    if (loss && this.durations[loss] > 0) this.addReservation(route, { route: route.key, cause: loss, at: Date.now() });
    this.publish(route);
  }

  /** Workers need not be told: the route's endpoint says so. */
  onInService(route: RouteRecord): void {
    const { downtime } = route;
    if (downtime === null) return;
    if (this.dropReservation(route)) this.events.record({ op: "freed", route: route.key });
    for (const queue of [this.awaited, this.empty, this.departed, this.ownWaits]) queue.delete(downtime);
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
      if (this.routes.has(key) || since + Math.max(this.durations.empty, this.waitOf(key) ?? 0) <= now) continue;
      const route = this.routes.findOrCreate(key);
      this.startClock(route, since, now);
      for (const change of route.changes()) this.events.change(change);
    }
    this.empty = new Set([...this.empty].sort((one, other) => one.since - other.since));
    this.awaited = new Set([...this.empty].filter(({ phase }) => phase === "awaited"));
  }

  /** Counting a route that loses its last endpoint meanwhile. */
  mayExpireWithin(span: number): boolean {
    const { durations, most } = this;
    if (this.ownWaits.size > 0) return true;
    if (Object.values(durations).some((duration) => duration > 0 && duration < span)) return true;
    const isClockDue = (phase: "awaited" | "empty"): boolean => {
      const [oldest] = this[phase];
      return this[phase].size > most || (oldest && oldest.since + durations[phase] <= performance.now() + span);
    };
    const isReservationDue = (cause: LossCause): boolean => {
      const [oldest] = this.reserved[cause].values();
      return this.reserved[cause].size > most || (oldest && oldest.at + durations[cause] <= Date.now() + span);
    };
    return isClockDue("awaited") || isClockDue("empty") || LOSSES.some(isReservationDue);
  }

  expire(now: number): void {
    for (const [downtime, wait] of this.ownWaits) {
      const age = now - downtime.since;
      const isOver = age >= Math.max(wait, this.durations.empty) || this.ownWaits.size > this.most;
      const phase = isOver ? "gone" : age >= wait ? "empty" : "awaited";
      if (isOver) this.ownWaits.delete(downtime);
      if (phase === downtime.phase) continue;
      downtime.phase = phase;
      this.publish(downtime.route);
    }
    for (const downtime of this.empty) {
      if (downtime.since + this.durations.empty > now && this.empty.size <= this.most) break;
      this.empty.delete(downtime);
      this.awaited.delete(downtime);
      downtime.phase = "gone";
      this.publish(downtime.route);
    }
    for (const downtime of this.awaited) {
      if (downtime.since + this.durations.awaited > now) break;
      this.awaited.delete(downtime);
      downtime.phase = "empty";
      this.publish(downtime.route);
    }
  }

  /** `now` is in milliseconds since 1970. */
  expireReservations(now: number): void {
    for (const cause of LOSSES) {
      for (const [{ route }, { at }] of this.reserved[cause]) {
        // A clock that is set far back must not keep a URI for as long.
        if (Math.abs(now - at) < this.durations[cause] && this.reserved[cause].size <= this.most) break;
        this.dropReservation(route);
        this.publish(route);
      }
    }
  }

  private startClock(route: RouteRecord, since: number, now: number): void {
    const wait = this.waitOf(route.key);
    if (this.durations.empty === 0 && !wait) return;
    const downtime = downtimeOf(route);
    downtime.since = since;
    downtime.phase = since + (wait ?? this.durations.awaited) > now ? "awaited" : "empty";
    this.awaited.delete(downtime);
    this.empty.delete(downtime);
    this.ownWaits.delete(downtime);
    if (wait !== undefined) return void this.ownWaits.set(downtime, wait);
    this.empty.add(downtime);
    if (downtime.phase === "awaited") this.awaited.add(downtime);
  }

  private noteDeparture(downtime: Downtime): void {
    downtime.leftAt = Date.now();
    this.departed.delete(downtime);
    if (this.departed.add(downtime).size <= MOST_DEPARTURES) return;
    // Many at once, since finding a Set's first key takes a walk over those that were deleted.
    for (const oldest of this.departed) {
      if (this.departed.size <= MOST_DEPARTURES * 0.9) break;
      this.departed.delete(oldest);
      oldest.leftAt = null;
      this.prune(oldest.route);
    }
  }

  private addReservation(route: RouteRecord, reservation: Reservation): void {
    this.dropReservation(route);
    downtimeOf(route).reservation = reservation;
    this.reserved[reservation.cause].set(downtimeOf(route), reservation);
    this.events.record({ op: "reserved", ...reservation });
  }

  private dropReservation(route: RouteRecord): boolean {
    const { downtime } = route;
    if (!downtime?.reservation) return false;
    this.reserved[downtime.reservation.cause].delete(downtime);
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
  return (route.downtime ??= { route, phase: "gone", since: 0, leftAt: null, reservation: null, isDrained: false });
}

/** How a route lost its last endpoint, when nobody asked for that. */
export const LOSSES = ["expired", "evicted"] as const;
export type Loss = (typeof LOSSES)[number];

export interface Reservation {
  route: string;
  cause: Loss;
  /** In milliseconds since 1970, so that it keeps its meaning through a reboot. */
  at: number;
}

/** A publisher can make up names at any rate. Past this many for one cause, the oldest ends early. */
const MOST_RESERVATIONS = 100_000;

/** The URIs that are kept for an app that has gone without saying so, lest another app get its requests. */
export class Reservations {
  /** In milliseconds; 0 keeps none. */
  durations: Record<Loss, number> = { expired: 0, evicted: 0 };
  /** Oldest first. */
  private readonly byCause: Record<Loss, Map<string, Reservation>> = { expired: new Map(), evicted: new Map() };

  constructor(private readonly most = MOST_RESERVATIONS) {}

  get size(): number {
    return this.byCause.expired.size + this.byCause.evicted.size;
  }

  get(route: string): Reservation | undefined {
    return this.byCause.expired.get(route) ?? this.byCause.evicted.get(route);
  }

  add(reservation: Reservation): void {
    this.delete(reservation.route);
    this.byCause[reservation.cause].set(reservation.route, reservation);
  }

  delete(route: string): boolean {
    return this.byCause.expired.delete(route) || this.byCause.evicted.delete(route);
  }

  /** Removes those whose time is up, and returns their routes. */
  *expire(now: number): Generator<string> {
    for (const cause of LOSSES) {
      const reservations = this.byCause[cause];
      for (const { route, at } of reservations.values()) {
        // A clock that is set far back must not keep a URI for as long.
        if (Math.abs(now - at) < this.durations[cause] && reservations.size <= this.most) break;
        reservations.delete(route);
        yield route;
      }
    }
  }

  *all(): Generator<Reservation> {
    for (const cause of LOSSES) yield* this.byCause[cause].values();
  }
}

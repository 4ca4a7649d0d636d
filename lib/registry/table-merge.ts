import type { JournalEntry, HeartbeatAge } from "./journal-entry.js";
import { Registry } from "./registry.js";
import { isLive, type LiveSource } from "./route.js";

const NO_EVENTS = { change() {}, record() {}, name() {} };

/**
 * Merges what two masters learned while both ran. The routes that either of them touched are worked out in a registry of
 * their own: as the old master left them, and then with all that the new one was told, in order. Since the new one has
 * heard every message from some point on, that is right whichever of them is ahead. Workers see only the outcome.
 */
export class TableMerge {
  private draft = new Registry(0, NO_EVENTS);
  private readonly heartbeatAges: Record<LiveSource, HeartbeatAge[]> = { bus: [], lease: [] };
  private readonly touched = new Set<string>();
  /** Null once the draft has caught up. */
  private heard: ((registry: Registry) => void)[] | null = [];

  /** `registry` holds the old master's journal, as far as that has been read. */
  constructor(private readonly registry: Registry) {
    registry.onMessage = (routes, redo) => {
      this.touch(routes);
      if (this.heard) this.heard.push(redo);
      else redo(this.draft);
    };
  }

  /** The journal has been rewritten, and `inherit` will be given all of it. */
  startOver(): void {
    this.draft = new Registry(0, NO_EVENTS);
    for (const key of this.registry.routes.keys()) this.touched.add(key);
    for (const { route } of this.registry.emptyRoutes.reservations()) this.touched.add(route);
  }

  /** The next entry of the old master's journal. */
  inherit(entry: JournalEntry): void {
    if (entry.op === "silent") return void this.heartbeatAges[entry.source].push(...entry.endpoints);
    if (entry.op === "confirmed") {
      if (entry.at > this.registry.confirmedAt[entry.source]) this.registry.restore(entry, 0);
    } else if ("route" in entry) this.touch([entry.route]);
    else if ("routes" in entry) this.touch(entry.routes);
    this.draft.restore(entry, 0);
  }

  /** Brings the registry up to date, one route at each step. Messages may arrive between two steps. */
  *settle(now: number): Generator<void> {
    for (const redo of this.heard ?? []) redo(this.draft);
    this.heard = null;
    for (const key of this.touched) yield this.settleRoute(key, now);
    this.registry.onMessage = null;
  }

  /** After `settle`: the old master's clocks, but for the endpoints that the new one has heard from itself. */
  heartbeatAgesOf(source: LiveSource): HeartbeatAge[] {
    // In the draft, only a message gives a binding a time.
    return this.heartbeatAges[source].filter(
      ([key, address]) => !this.draft.routes.get(key)?.find(address, source)?.renewedAt,
    );
  }

  private touch(keys: string[]): void {
    for (const key of keys) {
      if (this.touched.has(key)) continue;
      this.touched.add(key);
      for (const entry of this.registry.entriesOf(key)) this.draft.restore(entry, 0);
    }
  }

  /** New endpoints come before old ones go, so that the route is never empty. */
  private settleRoute(key: string, now: number): void {
    const { registry, draft } = this;
    const wanted = draft.routes.get(key);
    for (const entry of draft.entriesOf(key)) if (entry.op === "put") registry.restore(entry, now);
    if (wanted) registry.restore({ op: "options", route: key, options: wanted.announced }, now);
    for (const { source, registration } of [...(registry.routes.get(key)?.bindings() ?? [])]) {
      const { address } = registration;
      if (!isLive(source) || wanted?.find(address, source)) continue;
      registry.restore({ op: "remove", source, routes: [key], address }, now);
    }
    const reservation = draft.routes.find(key)?.downtime?.reservation;
    registry.restore(reservation ? { op: "reserved", ...reservation } : { op: "freed", route: key }, now);
  }
}

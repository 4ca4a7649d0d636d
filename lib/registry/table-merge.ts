import type { JournalEntry, HeartbeatAge } from "./journal-entry.js";
import { Column } from "./packed/column.js";
import { type MessageObserver, type Redo, Registry } from "./registry.js";
import { type Binding, isLive, type LiveSource } from "./route.js";

/**
 * Merges what two masters learned while both ran. The routes that either of them changed are worked out in a registry of
 * their own: as the old master left them, and then with all that the new one was told, in order. Since the new one has
 * heard every message from some point on, that is right whichever of them is ahead. Workers see only the outcome.
 */
export class TableMerge implements MessageObserver {
  /** What the old master's journal lacks: the effect on the draft of what the new one was told. */
  readonly missed: JournalEntry[] = [];
  private isRedoing = false;
  private draft = this.newDraft();
  private readonly heartbeatAges: Record<LiveSource, HeartbeatAge[]> = { bus: [], lease: [] };
  private readonly touched = new Set<string>();
  /** By binding: 1 if it has had a heartbeat while its route was untouched. That is replayed only if the route changes. */
  private readonly renewed = new Column();
  /** Null once the draft has caught up. */
  private heard: Redo[] | null = [];

  /** `registry` holds the old master's journal, as far as that has been read. */
  constructor(private readonly registry: Registry) {
    registry.observer = this;
  }

  onMessage(routes: string[], redo: Redo): void {
    for (const key of routes) this.touch(key);
    this.replay(redo);
  }

  onHeartbeat(binding: Binding): void {
    if (this.touched.size > 0 && this.touched.has(binding.route.key)) this.replayHeartbeat(binding);
    else this.renewed.set(binding.id, 1);
  }

  /** The journal has been rewritten, and `inherit` will be given all of it. */
  startOver(): void {
    this.draft = this.newDraft();
    for (const key of this.registry.routes.keys()) this.touch(key, false);
    for (const { route } of this.registry.emptyRoutes.reservations()) this.touch(route, false);
  }

  /** The next entry of the old master's journal. */
  inherit(entry: JournalEntry): void {
    if (entry.op === "silent") return this.inheritAges(entry.source, entry.endpoints);
    if (entry.op === "confirmed") {
      if (entry.at > this.registry.confirmedAt[entry.source]) this.registry.restore(entry, 0);
    } else if ("route" in entry) this.touch(entry.route);
    else if ("routes" in entry) for (const key of entry.routes) this.touch(key);
    this.draft.restore(entry, 0);
  }

  /** Brings the registry up to date, one route at each step. Messages may arrive between two steps. */
  *settle(now: number): Generator<void> {
    for (const redo of this.heard ?? []) yield this.redo(redo);
    this.heard = null;
    for (const key of this.touched) yield this.settleRoute(key, now);
    this.registry.observer = null;
  }

  /** After `settle`: the old master's clocks that are still to be set, but for endpoints that the new one has heard from. */
  heartbeatAgesOf(source: LiveSource): HeartbeatAge[] {
    // In the draft, only a message gives a binding a time.
    return this.heartbeatAges[source].filter(
      ([key, address]) => !this.draft.routes.get(key)?.find(address, source)?.renewedAt,
    );
  }

  /** There is one for most bindings, so those of untouched routes are used at once, and not kept. */
  private inheritAges(source: LiveSource, ages: HeartbeatAge[]): void {
    const now = performance.now();
    for (const age of ages) {
      const [key, address, ms] = age;
      if (source === "lease" || this.touched.has(key)) this.heartbeatAges[source].push(age);
      else {
        const binding = this.registry.routes.get(key)?.find(address, source);
        if (binding && this.renewed.get(binding.id) === 0) this.registry.lifetimes.renew(binding.id, source, now - ms);
      }
    }
  }

  private touch(key: string, isCopied = true): void {
    if (this.touched.has(key)) return;
    this.touched.add(key);
    if (isCopied) for (const entry of this.registry.entriesOf(key)) this.draft.restore(entry, 0);
    for (const binding of this.registry.routes.get(key)?.bindings() ?? []) {
      if (binding.source === "bus" && this.renewed.get(binding.id) !== 0) this.replayHeartbeat(binding);
    }
  }

  /** It changed nothing here, but it may undo what the old master did before it. */
  private replayHeartbeat({ heartbeat, renewedAt }: Binding): void {
    this.replay((draft) => draft.register("bus", heartbeat, renewedAt));
  }

  private replay(redo: Redo): void {
    if (this.heard) this.heard.push(redo);
    else this.redo(redo);
  }

  private redo(redo: Redo): void {
    this.isRedoing = true;
    redo(this.draft);
    this.isRedoing = false;
  }

  private newDraft(): Registry {
    const record = (entry: JournalEntry): void => void (this.isRedoing && this.missed.push(entry));
    return new Registry(0, { change() {}, record, name() {} });
  }

  /** New endpoints come before old ones go, so that the route is never empty. */
  private settleRoute(key: string, now: number): void {
    const { registry, draft } = this;
    const wanted = draft.routes.get(key);
    for (const entry of draft.entriesOf(key)) if (entry.op === "put") registry.restore(entry, now);
    if (wanted) registry.restore({ op: "options", route: key, options: wanted.announced }, now);
    for (const { source, address } of registry.routes.get(key)?.bindings() ?? []) {
      if (!isLive(source) || wanted?.find(address, source)) continue;
      registry.restore({ op: "remove", source, routes: [key], address }, now);
    }
    const reservation = draft.routes.find(key)?.downtime?.reservation;
    registry.restore(reservation ? { op: "reserved", ...reservation } : { op: "freed", route: key }, now);
  }
}

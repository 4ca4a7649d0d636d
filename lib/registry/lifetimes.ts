import type { Registration } from "./announcement.js";
import { Expiry } from "./expiry.js";
import type { HeartbeatAge } from "./journal-entry.js";
import { Flag } from "./packed/binding-table.js";
import { Binding, isLive, type LiveSource, type RouteStore } from "./route.js";

/** How long the bindings that heartbeats keep alive may stay silent, and which have not been heard from since a start. */
export class Lifetimes {
  /** How many bindings a start took from the disk, that no heartbeat has renewed. */
  readonly unconfirmed: Record<LiveSource, number> = { bus: 0, lease: 0 };
  private readonly expiry: Record<LiveSource, Expiry>;

  constructor(
    private readonly store: RouteStore,
    private readonly routeTtl: number,
  ) {
    this.expiry = { bus: new Expiry(store.renewedAt), lease: new Expiry(store.renewedAt) };
  }

  get hasLeases(): boolean {
    return this.expiry.lease.size > 0;
  }

  /** In milliseconds; 0 for a static endpoint. */
  ttlOf({ source, registration: { ttl } }: Pick<Binding, "source" | "registration">): number {
    if (!isLive(source)) return 0;
    return ttl > 0 ? Math.min(ttl * 1000, this.routeTtl) : this.routeTtl;
  }

  /** A message has just given the binding this registration. */
  track(id: number, source: LiveSource, registration: Registration): void {
    this.forget(id, source);
    // A stale TLS endpoint is harmless, since its certificate tells whether the port has a new owner.
    // One that sleeps is never dialled, so it must expire.
    if (source !== "bus" || !registration.endpoint.tls || registration.endpoint.sleep)
      this.expiry[source].watch(id, this.ttlOf({ source, registration }));
  }

  renew(id: number, source: LiveSource, at: number): void {
    this.expiry[source].renew(id, at);
  }

  forget(id: number, source: LiveSource): void {
    this.expiry[source].watch(id, 0);
    if (this.store.has(id, Flag.Unconfirmed)) this.unconfirmed[source]--;
    this.store.mark(id, Flag.Unconfirmed, false);
  }

  /** Its unregister may have been missed, so even a TLS endpoint has to be heard from. */
  markUnconfirmed(binding: Binding, source: LiveSource, confirmedAt: number, now: number): void {
    const { id } = binding;
    if (binding.confirmedAt === undefined) this.unconfirmed[source]++;
    this.store.mark(id, Flag.Unconfirmed, true);
    this.store.confirmedAt.set(id, confirmedAt);
    this.renew(id, source, now);
    if (!this.expiry[source].has(id)) this.expiry[source].watch(id, this.ttlOf(binding));
  }

  *unconfirmedBindings(): Generator<Binding> {
    const { store, unconfirmed } = this;
    if (unconfirmed.bus + unconfirmed.lease === 0) return;
    for (const id of store.ids.values()) if (store.has(id, Flag.Unconfirmed)) yield new Binding(store, id);
  }

  /** The caller removes each before it takes the next, or stops. */
  due(source: LiveSource, now: number): Generator<number> {
    return this.expiry[source].due(now);
  }

  hasDue(source: LiveSource, now: number): boolean {
    return !this.due(source, now).next().done;
  }

  restartClocks(source: LiveSource, now: number): void {
    this.expiry[source].restart(now);
  }

  /** Of the endpoints that can expire. */
  *heartbeatAges(source: LiveSource, now: number): Generator<HeartbeatAge> {
    for (const id of this.expiry[source].ids()) {
      const { route, address, renewedAt } = new Binding(this.store, id);
      yield [route.key, address, Math.max(Math.floor(now - renewedAt), 0)];
    }
  }
}

import { type IdleState, parseAddress, type RouteOptions, type TableChange } from "../routing/changes.js";
import type { Announcement, Registration } from "./announcement.js";
import { BindingTable, Flag, type Source } from "./packed/binding-table.js";
import { Column } from "./packed/column.js";
import { unpackRegistration } from "./packed/registration-text.js";

export type { Source };

/** The sources that keep an endpoint by heartbeats. */
export type LiveSource = "lease" | "bus";

export function isLive(source: unknown): source is LiveSource {
  return source === "bus" || source === "lease";
}

export const NO_OPTIONS: RouteOptions = Object.freeze({});

/** How a route lost its last endpoint, when nobody asked for that. */
export const LOSSES = ["expired", "evicted"] as const;
export type LossCause = (typeof LOSSES)[number];

/** A URI is kept for an app that has gone without saying so. */
export interface Reservation {
  route: string;
  cause: LossCause;
  /** In milliseconds since 1970, so that it keeps its meaning through a reboot. */
  at: number;
}

/** What is known of a route while it has no endpoint in service. `EmptyRoutes` keeps it current. */
export interface Downtime {
  readonly route: RouteRecord;
  /** Its state if nothing reserves it, which goes by the time since `since`. */
  phase: "awaited" | "empty" | "gone";
  since: number;
  /** In milliseconds since 1970, for `explain`. Null once too many others have left since. */
  leftAt: number | null;
  reservation: Reservation | null;
  /** It has endpoints, and all are drained. */
  isDrained: boolean;
}

/** All that is known of routes, by their ids: what each has in columns, and what few have in maps. */
export class RouteStore extends BindingTable {
  readonly liveBindings = new Column();
  /** Those with a route policy. One is enough, since instances learn of a new policy one by one. */
  readonly policyBindings = new Column();
  /** Changes with the route's announced options. */
  readonly optionsVersion = new Column();
  readonly announced = new Map<number, RouteOptions>();
  readonly overrides = new Map<number, RouteOptions>();
  readonly downtimes = new Map<number, Downtime>();
}

/** One source has put one endpoint on one route. This is a view of the store: do not keep it while the table changes. */
export class Binding {
  private unpacked: Registration | undefined;

  constructor(
    private readonly store: RouteStore,
    readonly id: number,
    private owner?: RouteRecord,
  ) {}

  get route(): RouteRecord {
    return (this.owner ??= new RouteRecord(this.store, this.store.route.get(this.id)));
  }

  get source(): Source {
    return this.store.sourceOf(this.id);
  }

  get address(): string {
    return this.store.addresses.textOf(this.store.address.get(this.id));
  }

  get location(): { host: string; port: number } {
    return parseAddress(this.address);
  }

  /** It is parsed on first use, which costs far more than any other field. */
  get registration(): Registration {
    return (this.unpacked ??= unpackRegistration(this.address, this.packed));
  }

  /** The text of its registration, in which each string stands as JSON. */
  get packed(): string {
    return this.store.registrations.textOf(this.store.registration.get(this.id));
  }

  /** Bindings that have the same number, at whatever time, have the same tags and other fields. */
  get registrationSerial(): number {
    return this.store.registrations.ids.serialOf(this.store.registration.get(this.id));
  }

  get renewedAt(): number {
    return this.store.renewedAt.get(this.id);
  }

  /** When it was last known to be true, if a start took it from the disk and no heartbeat has renewed it. */
  get confirmedAt(): number | undefined {
    return this.store.has(this.id, Flag.Unconfirmed) ? this.store.confirmedAt.get(this.id) : undefined;
  }

  /** What its latest message said of its route, if that changed nothing. */
  get heartbeat(): Announcement {
    const { key, announced } = this.route;
    const balancing = this.store.has(this.id, Flag.NamesBalancing) ? announced.balancing : undefined;
    return { routes: [key], registration: this.registration, balancing, routeServiceUrl: announced.routeServiceUrl };
  }
}

/**
 * A route as the master holds it. It outlives its endpoints for as long as it has overrides or a downtime. This is a view
 * of the store, made anew for each use and good until the route is pruned: compare routes by `id` or `key`.
 */
export class RouteRecord {
  constructor(
    private readonly store: RouteStore,
    readonly id: number,
    readonly key = store.keys.textOf(id),
  ) {}

  /** What registrations have asked for. It lapses with the last of them. */
  get announced(): RouteOptions {
    return this.store.announced.get(this.id) ?? NO_OPTIONS;
  }

  set announced(options: RouteOptions) {
    if (options === NO_OPTIONS) this.store.announced.delete(this.id);
    else this.store.announced.set(this.id, options);
    this.store.optionsVersion.add(this.id, 1);
  }

  /** What outranks them: the configuration's options, and a stand-in for a forbidden route service. */
  get overrides(): RouteOptions {
    return this.store.overrides.get(this.id) ?? NO_OPTIONS;
  }

  get downtime(): Downtime | null {
    return this.store.downtimes.get(this.id) ?? null;
  }

  set downtime(downtime: Downtime | null) {
    if (downtime) this.store.downtimes.set(this.id, downtime);
    else this.store.downtimes.delete(this.id);
  }

  get policyBindings(): number {
    return this.store.policyBindings.get(this.id);
  }

  get empty(): boolean {
    return this.size === 0;
  }

  /** How many endpoints it has. */
  get size(): number {
    return this.store.endpointCount.get(this.id);
  }

  get isServing(): boolean {
    return !this.empty && this.downtime === null;
  }

  /** Its state while it is not serving. Workers do not hold one that is "gone". */
  get idleState(): IdleState | "gone" {
    const { phase = "gone", reservation, isDrained } = this.downtime ?? {};
    return phase !== "awaited" && (reservation || isDrained) ? "reserved" : phase;
  }

  /** What workers go by. */
  get options(): RouteOptions {
    if (this.overrides === NO_OPTIONS && this.policyBindings === 0) return this.announced;
    return { ...this.announced, ...this.overrides, ...(this.policyBindings > 0 && { hasPolicy: true }) };
  }

  /** Sets the overrides that `options` names. One that it gives as undefined is lifted. */
  override(options: RouteOptions): void {
    const entries = Object.entries({ ...this.overrides, ...options }).filter(([, value]) => value);
    if (entries.length > 0) this.store.overrides.set(this.id, Object.fromEntries(entries));
    else this.store.overrides.delete(this.id);
  }

  /** The changes that give it to a worker which lacks it. Its options come as soon as it exists there. */
  changes(isDrained?: (route: string, address: string) => boolean): TableChange[] {
    const { key, options } = this;
    const changes: TableChange[] = [];
    if (!this.isServing && this.idleState !== "gone") changes.push({ op: "state", route: key, state: this.idleState });
    for (const { address, registration } of this.endpoints()) {
      if (isDrained?.(key, address)) continue;
      changes.push({ op: "put", routes: [key], endpoint: registration.endpoint });
    }
    if (changes.length > 0 && options !== NO_OPTIONS) changes.splice(1, 0, { op: "options", route: key, options });
    return changes;
  }

  /** The primary binding of each endpoint. */
  endpoints(): Binding[] {
    return this.bindings().filter(({ id }) => this.store.has(id, Flag.Primary));
  }

  bindings(): Binding[] {
    const { store } = this;
    const bindings: Binding[] = [];
    for (let id = store.first.get(this.id); id !== 0; id = store.after(id)) bindings.push(new Binding(store, id, this));
    return bindings;
  }

  primary(address: string): Binding | null {
    return this.find(address);
  }

  find(address: string, source?: Source): Binding | null {
    const id = this.store.find(this.id, this.store.addresses.find(address), source);
    return id === 0 ? null : new Binding(this.store, id, this);
  }
}

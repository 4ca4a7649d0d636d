import type { IdleState, RouteOptions, TableChange } from "../routing/changes.js";
import type { Registration } from "./announcement.js";

/** Who can hold an endpoint on a route. When several hold the same one, the first of these describes it. */
const SOURCES = ["config", "added", "lease", "bus"] as const;
export type Source = (typeof SOURCES)[number];

/** The sources that keep an endpoint by heartbeats. */
export type LiveSource = "lease" | "bus";

export function isLive(source: unknown): source is LiveSource {
  return source === "bus" || source === "lease";
}

/** One source has put one endpoint on one route. */
export interface Binding {
  readonly route: RouteRecord;
  readonly source: Source;
  registration: Registration;
  renewedAt: number;
  /** The next binding on the same endpoint, in the order of `SOURCES`. */
  next: Binding | null;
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
  /** Its state if nothing reserves it, which goes by the time since `since`. */
  phase: "awaited" | "empty" | "gone";
  since: number;
  /** In milliseconds since 1970, for `explain`. Null once too many others have left since. */
  leftAt: number | null;
  reservation: Reservation | null;
  /** It has endpoints, and all are drained. */
  isDrained: boolean;
}

/** A route as the master holds it. It outlives its endpoints for as long as it has overrides or a downtime. */
export class RouteRecord {
  /** What registrations have asked for. It lapses with the last of them. */
  announced = NO_OPTIONS;
  /** What outranks them: the configuration's options, and a stand-in for a forbidden route service. */
  overrides = NO_OPTIONS;
  downtime: Downtime | null = null;
  liveBindings = 0;
  /** Those of its bindings that have a route policy. One is enough, since instances learn of a new policy one by one. */
  policyBindings = 0;
  /** The primary binding of each endpoint. Most routes have one, and a Map would double their size. */
  private primaries: Binding | Map<string, Binding> | null = null;

  constructor(readonly key: string) {}

  get empty(): boolean {
    return this.primaries === null;
  }

  /** How many endpoints it has. */
  get size(): number {
    return this.primaries instanceof Map ? this.primaries.size : Number(this.primaries !== null);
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
    this.overrides = entries.length > 0 ? Object.fromEntries(entries) : NO_OPTIONS;
  }

  /** The changes that give it to a worker which lacks it. Its options come as soon as it exists there. */
  changes(isDrained?: (route: string, address: string) => boolean): TableChange[] {
    const { key, options } = this;
    const changes: TableChange[] = [];
    if (!this.isServing && this.idleState !== "gone") changes.push({ op: "state", route: key, state: this.idleState });
    for (const { registration } of this.endpoints()) {
      if (isDrained?.(key, registration.address)) continue;
      changes.push({ op: "put", routes: [key], endpoint: registration.endpoint });
    }
    if (changes.length > 0 && options !== NO_OPTIONS) changes.splice(1, 0, { op: "options", route: key, options });
    return changes;
  }

  /** The primary binding of each endpoint. */
  endpoints(): Iterable<Binding> {
    if (this.primaries instanceof Map) return this.primaries.values();
    return this.primaries ? [this.primaries] : [];
  }

  *bindings(): Generator<Binding> {
    for (const primary of this.endpoints())
      for (let binding: Binding | null = primary; binding; binding = binding.next) yield binding;
  }

  primary(address: string): Binding | null {
    if (this.primaries instanceof Map) return this.primaries.get(address) ?? null;
    return this.primaries?.registration.address === address ? this.primaries : null;
  }

  find(address: string, source: Source): Binding | null {
    let binding = this.primary(address);
    while (binding && binding.source !== source) binding = binding.next;
    return binding;
  }

  add(binding: Binding): void {
    const { address } = binding.registration;
    const bindings = SOURCES.map((source) => (source === binding.source ? binding : this.find(address, source)));
    this.chain(address, bindings);
    if (isLive(binding.source)) this.liveBindings++;
  }

  remove(binding: Binding): void {
    const { address } = binding.registration;
    const bindings = SOURCES.map((source) => (source === binding.source ? null : this.find(address, source)));
    this.chain(address, bindings);
    if (isLive(binding.source)) this.liveBindings--;
  }

  private chain(address: string, bindings: (Binding | null)[]): void {
    const primary = bindings.reduceRight((next, binding) => {
      if (binding) binding.next = next;
      return binding ?? next;
    }, null);
    const { primaries } = this;
    if (primaries instanceof Map) {
      if (primary) primaries.set(address, primary);
      else if (primaries.delete(address) && primaries.size === 0) this.primaries = null;
    } else if (primaries === null || primaries.registration.address === address) this.primaries = primary;
    else if (primary) this.primaries = new Map([[primaries.registration.address, primaries]]).set(address, primary);
  }
}

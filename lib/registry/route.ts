import type { IdleState, RouteOptions, TableChange } from "../routing/changes.js";
import type { Registration } from "./announcement.js";

/** Who can hold an endpoint on a route. When several hold the same one, the first of these describes it. */
export const SOURCES = ["config", "added", "lease", "bus"] as const;
export type Source = (typeof SOURCES)[number];

/** The sources that keep an endpoint by heartbeats. */
export type LiveSource = "lease" | "bus";

export function isLive(source: unknown): source is LiveSource {
  return source === "bus" || source === "lease";
}

/** One source's hold on one endpoint of one route. */
export interface Claim {
  readonly route: Route;
  readonly source: Source;
  registration: Registration;
  renewedAt: number;
  /** The next claim on the same endpoint, in the order of `SOURCES`. */
  next: Claim | null;
}

export const NO_OPTIONS: RouteOptions = Object.freeze({});

/** How a route lost its last endpoint, when nobody asked for that. */
export const LOSSES = ["expired", "evicted"] as const;
export type Loss = (typeof LOSSES)[number];

/** A URI is kept for an app that has gone without saying so. */
export interface Reservation {
  route: string;
  cause: Loss;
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
export class Route {
  /** What registrations have asked for. It lapses with the last of them. */
  announced = NO_OPTIONS;
  /** What outranks them: the configuration's options, and a stand-in for a forbidden route service. */
  overrides = NO_OPTIONS;
  downtime: Downtime | null = null;
  liveClaims = 0;
  /** Those of its claims that have a route policy. One is enough, since instances learn of a new policy one by one. */
  policyClaims = 0;
  /** The leading claim of each endpoint. Most routes have one, and a Map would double their size. */
  private leaders: Claim | Map<string, Claim> | null = null;

  constructor(readonly key: string) {}

  get empty(): boolean {
    return this.leaders === null;
  }

  /** How many endpoints it has. */
  get size(): number {
    return this.leaders instanceof Map ? this.leaders.size : Number(this.leaders !== null);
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
    if (this.overrides === NO_OPTIONS && this.policyClaims === 0) return this.announced;
    return { ...this.announced, ...this.overrides, ...(this.policyClaims > 0 && { hasPolicy: true }) };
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

  /** The leading claim of each endpoint. */
  endpoints(): Iterable<Claim> {
    if (this.leaders instanceof Map) return this.leaders.values();
    return this.leaders ? [this.leaders] : [];
  }

  *claims(): Generator<Claim> {
    for (const leader of this.endpoints())
      for (let claim: Claim | null = leader; claim; claim = claim.next) yield claim;
  }

  leader(address: string): Claim | null {
    if (this.leaders instanceof Map) return this.leaders.get(address) ?? null;
    return this.leaders?.registration.address === address ? this.leaders : null;
  }

  find(address: string, source: Source): Claim | null {
    let claim = this.leader(address);
    while (claim && claim.source !== source) claim = claim.next;
    return claim;
  }

  add(claim: Claim): void {
    const { address } = claim.registration;
    const claims = SOURCES.map((source) => (source === claim.source ? claim : this.find(address, source)));
    this.chain(address, claims);
    if (isLive(claim.source)) this.liveClaims++;
  }

  remove(claim: Claim): void {
    const { address } = claim.registration;
    const claims = SOURCES.map((source) => (source === claim.source ? null : this.find(address, source)));
    this.chain(address, claims);
    if (isLive(claim.source)) this.liveClaims--;
  }

  private chain(address: string, claims: (Claim | null)[]): void {
    const leader = claims.reduceRight((next, claim) => {
      if (claim) claim.next = next;
      return claim ?? next;
    }, null);
    const { leaders } = this;
    if (leaders instanceof Map) {
      if (leader) leaders.set(address, leader);
      else if (leaders.delete(address) && leaders.size === 0) this.leaders = null;
    } else if (leaders === null || leaders.registration.address === address) this.leaders = leader;
    else if (leader) this.leaders = new Map([[leaders.registration.address, leaders]]).set(address, leader);
  }
}

import type { RouteOptions } from "../routing/changes.js";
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

/** No route and no backend can have this host, so a request that needs the service fails. */
const UNREACHABLE_SERVICE = "https://(forbidden)/";

export class Route {
  /** What registrations have asked for. It lapses with the last of them. */
  announced = NO_OPTIONS;
  /** What the configuration asks for, which outranks them. */
  fixed = NO_OPTIONS;
  /** Its route service is where nothing may be sent. */
  isServiceRefused = false;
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

  /** What workers go by. */
  get options(): RouteOptions {
    if (this.fixed === NO_OPTIONS && !this.isServiceRefused && this.policyClaims === 0) return this.announced;
    const options = { ...this.announced, ...this.fixed };
    if (this.isServiceRefused) options.routeServiceUrl = UNREACHABLE_SERVICE;
    if (this.policyClaims > 0) options.hasPolicy = true;
    return options;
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

import { type EndpointSpec, formatAddress, type RouteOptions, type TableChange } from "../routing/changes.js";
import { serviceLocation } from "../routing/service.js";
import type { Announcement, Registration, Withdrawal } from "./announcement.js";
import { EmptyRoutes } from "./empty-routes.js";
import { Expiry } from "./expiry.js";
import type { Fact, Put, Silence } from "./facts.js";
import { Gate, Refusal } from "./gate.js";
import { isName } from "./hosts.js";
import { RouteMap } from "./route-map.js";
import { type Claim, isLive, type LiveSource, type Loss, NO_OPTIONS, type Route, type Source } from "./route.js";
import { sameEndpoint, sameOptions, sameRegistration } from "./sameness.js";

/** No route and no backend can have this host, so a request that needs the service fails. */
const UNREACHABLE_SERVICE = "https://(forbidden)/";

export interface RegistryEvents {
  /** For the workers. */
  change(change: TableChange): void;
  /** For the journal. */
  fact(fact: Fact): void;
  /** The name of a backend or of a route service has gained a use, or lost one. */
  name(name: string, used: boolean): void;
  /** An address has been taken off a route at someone's word, and not for silence, a failure or a reload. */
  unregistered?(route: string, address: string, source: Source, drainOver: number | undefined): void;
  /** A route has been shut, because a registration has a route policy. */
  policy?(route: string): void;
  /** An endpoint that was held has been removed, or a route has been shut, because of where it leads. */
  refusal?(route: string, what: "endpoint" | "route service", cause: string): void;
}

/** Fields to add to the listing of the endpoint at `address` on `route`, such as `{ drained: true }`. */
export type Remark = (route: string, address: string) => Record<string, unknown> | undefined;

/** Who holds which endpoint on which route, and until when. It does no I/O, and is told the time. */
export class Registry {
  readonly routes = new RouteMap();
  readonly emptyRoutes: EmptyRoutes;
  /** Held by the bus or by a lease. */
  liveClaims = 0;
  /** What `/routes` shows of an endpoint besides its registration. Whoever knows of such things adds to it. */
  readonly remarks: Remark[] = [];
  /** When each source was last known to be heard, in milliseconds since 1970; 0 if never. */
  readonly confirmedAt: Record<LiveSource, number> = { bus: 0, lease: 0 };
  /** The claims that a start took from the disk and no heartbeat has renewed, with when each was last known to be true. */
  readonly unconfirmed = new Map<Claim, number>();
  /** Is told of each message of a live source before it takes effect, and of how to repeat it elsewhere. */
  witness: ((routes: string[], redo: (registry: Registry) => void) => void) | null = null;
  private readonly expiry: Expiry;
  /** The routes that a resolver's answer could make the gate object to. */
  private readonly inDoubt = new Set<Route>();

  constructor(
    routeTtl: number,
    private readonly events: RegistryEvents,
    private readonly zone: string | null = null,
    private readonly gate = new Gate(),
  ) {
    this.expiry = new Expiry(routeTtl);
    this.emptyRoutes = new EmptyRoutes(this.routes, events);
  }

  /** `original` is the JSON that the announcement was read from. Throws `Refusal`. */
  register(source: Source, announcement: Announcement, now: number, original?: Uint8Array): void {
    const { routes, registration, balancing, routeServiceUrl } = announcement;
    const objection = this.gate.objection(registration.endpoint);
    if (objection) throw new Refusal(objection);
    if (isLive(source)) this.witness?.(routes, (other) => other.register(source, announcement, now));
    this.put(source, routes, registration, now, original);
    if (!isLive(source)) return;
    for (const key of routes) {
      const route = this.routes.get(key);
      const announced = route?.announced;
      this.setOptions(route, {
        balancing: balancing ?? announced?.balancing,
        // A lease that names no route service must not lift the one that the platform has bound.
        routeServiceUrl: source === "bus" ? routeServiceUrl : (routeServiceUrl ?? announced?.routeServiceUrl),
      });
    }
  }

  unregister(source: Source, { routes, address, drainOver }: Withdrawal): void {
    if (isLive(source)) this.witness?.(routes, (other) => other.unregister(source, { routes, address }));
    for (const key of routes) {
      const isGone = this.withdraw(source, key, address) && !this.routes.get(key)?.leader(address);
      if (isGone && source !== "config") this.events.unregistered?.(key, address, source, drainOver);
      // An app that stops is often found dead before its unregister comes.
      if (isLive(source)) this.emptyRoutes.free(key);
    }
  }

  /** Removes a claim, and tells nobody that it was unregistered. False if there was none. */
  withdraw(source: Source, key: string, address: string): boolean {
    const claim = this.routes.get(key)?.find(address, source);
    if (claim) this.release(claim);
    return Boolean(claim);
  }

  /**
   * Removes a TLS endpoint that a worker found dead or taken over, unless its address has been registered under another
   * name since. Static routes stay. False if nothing was removed.
   */
  evict(key: string, { host, port, tls }: EndpointSpec): boolean {
    let removed = false;
    for (const source of ["bus", "lease"] as const) {
      const claim = this.routes.get(key)?.find(formatAddress(host, port), source);
      const held = claim?.registration.endpoint.tls;
      if (!claim || !held || !tls || held.serverName !== tls.serverName) continue;
      this.release(claim, "evicted");
      removed = true;
    }
    return removed;
  }

  /** Sets what the configuration asks for a route, whether or not that has endpoints yet. */
  fix(key: string, { balancing, rules }: RouteOptions): void {
    const route = this.routes.findOrCreate(key);
    this.changeOptions(route, () => route.override({ balancing, rules }));
    this.routes.prune(route);
  }

  /** Asks the gate again about what is held: all of it, or what a resolver's answer bears on. */
  review(scope: "all" | "names"): void {
    for (const route of scope === "all" ? this.routes.values() : this.inDoubt) {
      for (const claim of [...route.claims()]) {
        const { endpoint } = claim.registration;
        if (this.gate.isInDoubt(endpoint)) this.inDoubt.add(route);
        const objection = this.gate.objection(endpoint);
        if (!objection) continue;
        this.events.refusal?.(route.key, "endpoint", objection);
        this.release(claim);
      }
      if (route.announced.routeServiceUrl) this.changeOptions(route, () => this.judgeService(route));
    }
  }

  /** Replays a fact. Its clock starts at `now`. */
  restore(fact: Fact, now: number): void {
    switch (fact.op) {
      case "put":
        return this.restorePut(fact, now);
      case "remove":
        return fact.routes.forEach((key) => this.withdraw(fact.source, key, fact.address));
      case "options":
        return this.setOptions(this.routes.get(fact.route), fact.options);
      case "confirmed":
        return void (this.confirmedAt[fact.source] = fact.at);
      case "restarted":
        return this.doubtAll(now);
      case "reserved":
        return this.emptyRoutes.reserve(fact);
      case "freed":
        return this.emptyRoutes.free(fact.route);
      case "silent":
      case "vacant":
        return;
    }
  }

  confirm(source: LiveSource, at: number): void {
    this.confirmedAt[source] = at;
    this.events.fact({ op: "confirmed", source, at });
  }

  /** Returns how many endpoints that was. */
  dropUnconfirmed(isUnfit: (claim: Claim, confirmedAt: number) => boolean, loss?: Loss): number {
    const before = this.unconfirmed.size;
    this.unconfirmed.forEach((confirmedAt, claim) => isUnfit(claim, confirmedAt) && this.release(claim, loss));
    return before - this.unconfirmed.size;
  }

  get hasLeases(): boolean {
    return this.expiry.holdsAny("lease");
  }

  hasDue(source: LiveSource, now: number): boolean {
    return !this.expiry.due(source, now).next().done;
  }

  /** Removes what had been silent for its TTL at `now`, and returns how many endpoints that was. */
  expire(source: LiveSource, now: number): number {
    let count = 0;
    for (const claim of this.expiry.due(source, now)) {
      this.release(claim, "expired");
      count++;
    }
    return count;
  }

  restartClocks(source: LiveSource, now: number): void {
    this.expiry.restart(source, now);
  }

  /** Of the endpoints that can expire. */
  silences(source: LiveSource, now: number): Silence[] {
    return Array.from(this.expiry.claims(source), ({ route, registration, renewedAt }) => [
      route.key,
      registration.address,
      Math.floor(now - renewedAt),
    ]);
  }

  /** Carries on the clocks from where another master stopped them. */
  resumeClocks(source: LiveSource, silences: Silence[], now: number): void {
    for (const [key, address, ms] of silences) {
      const claim = this.routes.get(key)?.find(address, source);
      if (claim) claim.renewedAt = now - ms;
    }
    this.expiry.reorder(source);
  }

  /** In milliseconds; 0 for a static endpoint. */
  ttlOf(claim: Claim): number {
    return isLive(claim.source) ? this.expiry.ttlOf(claim) : 0;
  }

  /** At least a third of the lines that a new journal would have. */
  get journalSize(): number {
    return this.liveClaims + this.emptyRoutes.reservationCount;
  }

  /** The changes that fill an empty table. */
  *table(isDrained?: (route: string, address: string) => boolean): Generator<TableChange> {
    for (const route of this.routes.all()) yield* route.changes(isDrained);
  }

  /** The facts that fill an empty journal. */
  *facts(): Generator<Fact> {
    for (const source of ["bus", "lease"] as const) {
      if (this.confirmedAt[source] > 0) yield { op: "confirmed", source, at: this.confirmedAt[source] };
    }
    for (const { key } of this.routes.values()) yield* this.factsOf(key);
    for (const reservation of this.emptyRoutes.reservations()) yield { op: "reserved", ...reservation };
  }

  factsOf(key: string): Fact[] {
    const route = this.routes.get(key);
    const reservation = this.routes.find(key)?.downtime?.reservation;
    if (!route) return reservation ? [{ op: "reserved", ...reservation }] : [];
    const facts: Fact[] = [];
    for (const claim of route.claims()) {
      const { source, registration } = claim;
      if (!isLive(source)) continue;
      const confirmedAt = this.unconfirmed.get(claim);
      facts.push({ op: "put", source, routes: [key], registration, ...(confirmedAt !== undefined && { confirmedAt }) });
    }
    if (route.announced !== NO_OPTIONS) facts.push({ op: "options", route: key, options: route.announced });
    return facts;
  }

  private put(source: Source, keys: string[], registration: Registration, now: number, original?: Uint8Array): void {
    const { address, endpoint } = registration;
    const recorded: string[] = [];
    const changed: string[] = [];
    const ruled: Route[] = [];
    if (registration.zone === this.zone) endpoint.isNear = true;
    for (const key of keys) {
      const route = this.routes.get(key) ?? this.fill(key);
      const [isNewlyRuled, hadPolicy] = [route.empty && route.overrides !== NO_OPTIONS, route.policyClaims > 0];
      const served = route.leader(address)?.registration.endpoint;
      if (!this.hold(route, source, registration, now)) continue;
      recorded.push(key);
      const hasPolicy = route.policyClaims > 0;
      if (isNewlyRuled || hasPolicy !== hadPolicy) ruled.push(route);
      if (hasPolicy && !hadPolicy) this.events.policy?.(key);
      if (route.leader(address)?.source === source && !(served && sameEndpoint(served, endpoint))) changed.push(key);
    }
    if (recorded.length > 0 && isLive(source)) {
      if (recorded.length < keys.length) original = undefined;
      this.events.fact({ op: "put", source, routes: recorded, registration, original });
    }
    if (changed.length > 0) this.events.change({ op: "put", routes: changed, endpoint });
    for (const route of ruled) this.events.change(this.optionsOf(route));
  }

  private restorePut({ source, routes, registration, confirmedAt }: Put, now: number): void {
    this.put(source, routes, registration, now);
    if (confirmedAt === undefined) return;
    for (const key of routes) {
      const claim = this.routes.get(key)?.find(registration.address, source);
      if (claim) this.doubt(claim, confirmedAt, now);
    }
  }

  private doubtAll(now: number): void {
    for (const route of this.routes.values()) {
      for (const claim of route.claims()) {
        if (isLive(claim.source) && !this.unconfirmed.has(claim))
          this.doubt(claim, this.confirmedAt[claim.source], now);
      }
    }
  }

  /** Its unregister may have been missed, so even a TLS endpoint has to be heard from. */
  private doubt(claim: Claim, confirmedAt: number, now: number): void {
    this.unconfirmed.set(claim, confirmedAt);
    this.expiry.forget(claim);
    this.expiry.enqueue(claim, now);
  }

  private fill(key: string): Route {
    const route = this.routes.fill(key);
    this.emptyRoutes.onInService(route);
    return route;
  }

  /** Takes or renews a claim. False for a heartbeat that brings nothing new. */
  private hold(route: Route, source: Source, registration: Registration, now: number): boolean {
    let claim = route.find(registration.address, source);
    const isNews = !claim || !sameRegistration(claim.registration, registration);
    if (claim?.registration.policyScope !== undefined) route.policyClaims--;
    if (registration.policyScope !== undefined) route.policyClaims++;
    if (claim) this.expiry.forget(claim);
    else {
      claim = { route, source, registration, renewedAt: now, next: null };
      route.add(claim);
      if (this.gate.isInDoubt(registration.endpoint)) this.inDoubt.add(route);
      this.count(claim, 1);
    }
    if (isNews) claim.registration = registration;
    this.expiry.track(claim, now);
    return (this.unconfirmed.size > 0 && this.unconfirmed.delete(claim)) || isNews;
  }

  private release(claim: Claim, loss?: Loss): void {
    const { route, source } = claim;
    const { address, endpoint, policyScope } = claim.registration;
    const routes = [route.key];
    const led = route.leader(address) === claim;
    this.expiry.forget(claim);
    this.unconfirmed.delete(claim);
    this.routes.remove(claim);
    if (isLive(source)) this.events.fact({ op: "remove", source, routes, address });

    const heir = route.leader(address)?.registration.endpoint;
    if (!heir) this.events.change({ op: "remove", routes, address });
    else if (led && !sameEndpoint(heir, endpoint)) this.events.change({ op: "put", routes, endpoint: heir });
    if (route.empty) this.emptyRoutes.onOutOfService(route, loss);
    if (policyScope !== undefined) this.changeOptions(route, () => route.policyClaims--);
    if (route.liveClaims === 0) this.setOptions(route, NO_OPTIONS);
    if (route.empty) this.inDoubt.delete(route);
    this.routes.prune(route);
    this.count(claim, -1);
  }

  private setOptions(route: Route | undefined, options: RouteOptions): void {
    if (!route || sameOptions(route.announced, options)) return;
    this.events.fact({ op: "options", route: route.key, options });
    const formerService = route.announced.routeServiceUrl;
    this.changeOptions(route, () => {
      route.announced = sameOptions(options, NO_OPTIONS) ? NO_OPTIONS : options;
      this.judgeService(route);
    });
    if (options.routeServiceUrl) this.countName(serviceLocation(new URL(options.routeServiceUrl)).host, 1);
    if (formerService) this.countName(serviceLocation(new URL(formerService)).host, -1);
  }

  /** To drop the registration instead would leave the route's other endpoints open without their service. */
  private judgeService(route: Route): void {
    const { routeServiceUrl } = route.announced;
    const service = routeServiceUrl ? serviceLocation(new URL(routeServiceUrl)) : null;
    const objection = service && this.gate.objection(service);
    if (objection && !route.overrides.routeServiceUrl) this.events.refusal?.(route.key, "route service", objection);
    route.override({ routeServiceUrl: objection ? UNREACHABLE_SERVICE : undefined });
    if (service && this.gate.isInDoubt(service)) this.inDoubt.add(route);
  }

  private changeOptions(route: Route, change: () => unknown): void {
    const before = route.options;
    change();
    if ((route.empty && route.idleState === "gone") || sameOptions(before, route.options)) return;
    this.events.change(this.optionsOf(route));
  }

  private optionsOf({ key, options }: Route): TableChange {
    return { op: "options", route: key, options };
  }

  private count(claim: Claim, step: 1 | -1): void {
    if (isLive(claim.source)) this.liveClaims += step;
    this.countName(claim.registration.endpoint.host, step);
  }

  private countName(host: string, step: 1 | -1): void {
    if (isName(host)) this.events.name(host, step === 1);
  }
}

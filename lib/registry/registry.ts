import { type EndpointSpec, formatAddress, type RouteOptions, type TableChange } from "../routing/changes.js";
import { serviceLocation } from "../routing/service.js";
import type { Announcement, Registration, Withdrawal } from "./announcement.js";
import { EmptyRoutes } from "./empty-routes.js";
import { Expiry } from "./expiry.js";
import type { JournalEntry, Put, HeartbeatAge } from "./journal-entry.js";
import { BackendValidator, ForbiddenBackend } from "./backend-validator.js";
import { isName } from "./hosts.js";
import { RouteMap } from "./route-map.js";
import {
  type Binding,
  isLive,
  type LiveSource,
  type LossCause,
  NO_OPTIONS,
  type RouteRecord,
  type Source,
} from "./route.js";
import { sameEndpoint, sameOptions, sameRegistration } from "./equality.js";

/** No route and no backend can have this host, so a request that needs the service fails. */
const UNREACHABLE_SERVICE = "https://(forbidden)/";

export interface RegistryEvents {
  /** For the workers. */
  change(change: TableChange): void;
  /** For the journal. */
  record(entry: JournalEntry): void;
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
export type Annotation = (route: string, address: string) => Record<string, unknown> | undefined;

/** Who holds which endpoint on which route, and until when. It does no I/O, and is told the time. */
export class Registry {
  readonly routes = new RouteMap();
  readonly emptyRoutes: EmptyRoutes;
  /** Held by the bus or by a lease. */
  liveBindings = 0;
  /** What `/routes` shows of an endpoint besides its registration. Whoever knows of such things adds to it. */
  readonly annotations: Annotation[] = [];
  /** When each source was last known to be heard, in milliseconds since 1970; 0 if never. */
  readonly confirmedAt: Record<LiveSource, number> = { bus: 0, lease: 0 };
  /** The bindings that a start took from the disk and no heartbeat has renewed, with when each was last known to be true. */
  readonly unconfirmed = new Map<Binding, number>();
  /** Is given each message of a live source before it takes effect, with a way to replay it in another registry. */
  onMessage: ((routes: string[], redo: (registry: Registry) => void) => void) | null = null;
  private readonly expiry: Expiry;
  /** The routes where a resolver's answer could make a backend forbidden. */
  private readonly dnsDependent = new Set<RouteRecord>();

  constructor(
    routeTtl: number,
    private readonly events: RegistryEvents,
    private readonly zone: string | null = null,
    private readonly validator = new BackendValidator(),
  ) {
    this.expiry = new Expiry(routeTtl);
    this.emptyRoutes = new EmptyRoutes(this.routes, events);
  }

  /** `original` is the JSON that the announcement was read from. Throws `ForbiddenBackend`. */
  register(source: Source, announcement: Announcement, now: number, original?: Uint8Array): void {
    const { routes, registration, balancing, routeServiceUrl } = announcement;
    const cause = this.validator.whyForbidden(registration.endpoint);
    if (cause) throw new ForbiddenBackend(cause);
    if (isLive(source)) this.onMessage?.(routes, (other) => other.register(source, announcement, now));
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
    if (isLive(source)) this.onMessage?.(routes, (other) => other.unregister(source, { routes, address }));
    for (const key of routes) {
      const isGone = this.withdraw(source, key, address) && !this.routes.get(key)?.primary(address);
      if (isGone && source !== "config") this.events.unregistered?.(key, address, source, drainOver);
      // An app that stops is often found dead before its unregister comes.
      if (isLive(source)) this.emptyRoutes.free(key);
    }
  }

  /** Removes a binding, and tells nobody that it was unregistered. False if there was none. */
  withdraw(source: Source, key: string, address: string): boolean {
    const binding = this.routes.get(key)?.find(address, source);
    if (binding) this.release(binding);
    return Boolean(binding);
  }

  /**
   * Removes a TLS endpoint that a worker found dead or taken over, unless its address has been registered under another
   * name since. Static routes stay. False if nothing was removed.
   */
  evict(key: string, { host, port, tls }: EndpointSpec): boolean {
    let removed = false;
    for (const source of ["bus", "lease"] as const) {
      const binding = this.routes.get(key)?.find(formatAddress(host, port), source);
      const held = binding?.registration.endpoint.tls;
      if (!binding || !held || !tls || held.serverName !== tls.serverName) continue;
      this.release(binding, "evicted");
      removed = true;
    }
    return removed;
  }

  /** Sets what the configuration asks for a route, whether or not that has endpoints yet. */
  configure(key: string, { balancing, rules }: RouteOptions): void {
    const route = this.routes.findOrCreate(key);
    this.changeOptions(route, () => route.override({ balancing, rules }));
    this.routes.prune(route);
  }

  /** Validates again what is held: all of it, or what a resolver's answer bears on. */
  review(scope: "all" | "names"): void {
    for (const route of scope === "all" ? this.routes.values() : this.dnsDependent) {
      for (const binding of [...route.bindings()]) {
        const { endpoint } = binding.registration;
        if (this.validator.dependsOnDns(endpoint)) this.dnsDependent.add(route);
        const cause = this.validator.whyForbidden(endpoint);
        if (!cause) continue;
        this.events.refusal?.(route.key, "endpoint", cause);
        this.release(binding);
      }
      if (route.announced.routeServiceUrl) this.changeOptions(route, () => this.validateService(route));
    }
  }

  /** Replays an entry. Its clock starts at `now`. */
  restore(entry: JournalEntry, now: number): void {
    switch (entry.op) {
      case "put":
        return this.restorePut(entry, now);
      case "remove":
        return entry.routes.forEach((key) => this.withdraw(entry.source, key, entry.address));
      case "options":
        return this.setOptions(this.routes.get(entry.route), entry.options);
      case "confirmed":
        return void (this.confirmedAt[entry.source] = entry.at);
      case "restarted":
        return this.markAllUnconfirmed(now);
      case "reserved":
        return this.emptyRoutes.reserve(entry);
      case "freed":
        return this.emptyRoutes.free(entry.route);
      case "silent":
      case "vacant":
        return;
    }
  }

  confirm(source: LiveSource, at: number): void {
    this.confirmedAt[source] = at;
    this.events.record({ op: "confirmed", source, at });
  }

  /** Returns how many endpoints that was. */
  dropUnconfirmed(isUnfit: (binding: Binding, confirmedAt: number) => boolean, loss?: LossCause): number {
    const before = this.unconfirmed.size;
    this.unconfirmed.forEach((confirmedAt, binding) => isUnfit(binding, confirmedAt) && this.release(binding, loss));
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
    for (const binding of this.expiry.due(source, now)) {
      this.release(binding, "expired");
      count++;
    }
    return count;
  }

  restartClocks(source: LiveSource, now: number): void {
    this.expiry.restart(source, now);
  }

  /** Of the endpoints that can expire. */
  heartbeatAges(source: LiveSource, now: number): HeartbeatAge[] {
    return Array.from(this.expiry.bindings(source), ({ route, registration, renewedAt }) => [
      route.key,
      registration.address,
      Math.floor(now - renewedAt),
    ]);
  }

  /** Carries on the clocks from where another master stopped them. */
  resumeClocks(source: LiveSource, heartbeatAges: HeartbeatAge[], now: number): void {
    for (const [key, address, ms] of heartbeatAges) {
      const binding = this.routes.get(key)?.find(address, source);
      if (binding) binding.renewedAt = now - ms;
    }
    this.expiry.reorder(source);
  }

  /** In milliseconds; 0 for a static endpoint. */
  ttlOf(binding: Binding): number {
    return isLive(binding.source) ? this.expiry.ttlOf(binding) : 0;
  }

  /** At least a third of the lines that a new journal would have. */
  get journalSize(): number {
    return this.liveBindings + this.emptyRoutes.reservationCount;
  }

  /** The changes that fill an empty table. */
  *table(isDrained?: (route: string, address: string) => boolean): Generator<TableChange> {
    for (const route of this.routes.all()) yield* route.changes(isDrained);
  }

  /** The entries that fill an empty journal. */
  *journalEntries(): Generator<JournalEntry> {
    for (const source of ["bus", "lease"] as const) {
      if (this.confirmedAt[source] > 0) yield { op: "confirmed", source, at: this.confirmedAt[source] };
    }
    for (const { key } of this.routes.values()) yield* this.entriesOf(key);
    for (const reservation of this.emptyRoutes.reservations()) yield { op: "reserved", ...reservation };
  }

  entriesOf(key: string): JournalEntry[] {
    const route = this.routes.get(key);
    const reservation = this.routes.find(key)?.downtime?.reservation;
    if (!route) return reservation ? [{ op: "reserved", ...reservation }] : [];
    const entries: JournalEntry[] = [];
    for (const binding of route.bindings()) {
      const { source, registration } = binding;
      if (!isLive(source)) continue;
      const confirmedAt = this.unconfirmed.get(binding);
      entries.push({
        op: "put",
        source,
        routes: [key],
        registration,
        ...(confirmedAt !== undefined && { confirmedAt }),
      });
    }
    if (route.announced !== NO_OPTIONS) entries.push({ op: "options", route: key, options: route.announced });
    return entries;
  }

  private put(source: Source, keys: string[], registration: Registration, now: number, original?: Uint8Array): void {
    const { address, endpoint } = registration;
    const recorded: string[] = [];
    const changed: string[] = [];
    const withNewOptions: RouteRecord[] = [];
    if (registration.zone === this.zone) endpoint.isNear = true;
    for (const key of keys) {
      const route = this.routes.get(key) ?? this.fill(key);
      const [hasOverrides, hadPolicy] = [route.empty && route.overrides !== NO_OPTIONS, route.policyBindings > 0];
      const served = route.primary(address)?.registration.endpoint;
      if (!this.bind(route, source, registration, now)) continue;
      recorded.push(key);
      const hasPolicy = route.policyBindings > 0;
      if (hasOverrides || hasPolicy !== hadPolicy) withNewOptions.push(route);
      if (hasPolicy && !hadPolicy) this.events.policy?.(key);
      if (route.primary(address)?.source === source && !(served && sameEndpoint(served, endpoint))) changed.push(key);
    }
    if (recorded.length > 0 && isLive(source)) {
      if (recorded.length < keys.length) original = undefined;
      this.events.record({ op: "put", source, routes: recorded, registration, original });
    }
    if (changed.length > 0) this.events.change({ op: "put", routes: changed, endpoint });
    for (const route of withNewOptions) this.events.change(this.optionsOf(route));
  }

  private restorePut({ source, routes, registration, confirmedAt }: Put, now: number): void {
    this.put(source, routes, registration, now);
    if (confirmedAt === undefined) return;
    for (const key of routes) {
      const binding = this.routes.get(key)?.find(registration.address, source);
      if (binding) this.markUnconfirmed(binding, confirmedAt, now);
    }
  }

  private markAllUnconfirmed(now: number): void {
    for (const route of this.routes.values()) {
      for (const binding of route.bindings()) {
        if (isLive(binding.source) && !this.unconfirmed.has(binding))
          this.markUnconfirmed(binding, this.confirmedAt[binding.source], now);
      }
    }
  }

  /** Its unregister may have been missed, so even a TLS endpoint has to be heard from. */
  private markUnconfirmed(binding: Binding, confirmedAt: number, now: number): void {
    this.unconfirmed.set(binding, confirmedAt);
    this.expiry.forget(binding);
    this.expiry.enqueue(binding, now);
  }

  private fill(key: string): RouteRecord {
    const route = this.routes.fill(key);
    this.emptyRoutes.onInService(route);
    return route;
  }

  /** Takes or renews a binding. False for a heartbeat that brings nothing new. */
  private bind(route: RouteRecord, source: Source, registration: Registration, now: number): boolean {
    let binding = route.find(registration.address, source);
    const isChanged = !binding || !sameRegistration(binding.registration, registration);
    if (binding?.registration.policyScope !== undefined) route.policyBindings--;
    if (registration.policyScope !== undefined) route.policyBindings++;
    if (binding) this.expiry.forget(binding);
    else {
      binding = { route, source, registration, renewedAt: now, next: null };
      route.add(binding);
      if (this.validator.dependsOnDns(registration.endpoint)) this.dnsDependent.add(route);
      this.count(binding, 1);
    }
    if (isChanged) binding.registration = registration;
    this.expiry.track(binding, now);
    return (this.unconfirmed.size > 0 && this.unconfirmed.delete(binding)) || isChanged;
  }

  private release(binding: Binding, loss?: LossCause): void {
    const { route, source } = binding;
    const { address, endpoint, policyScope } = binding.registration;
    const routes = [route.key];
    const wasPrimary = route.primary(address) === binding;
    this.expiry.forget(binding);
    this.unconfirmed.delete(binding);
    this.routes.remove(binding);
    if (isLive(source)) this.events.record({ op: "remove", source, routes, address });

    const next = route.primary(address)?.registration.endpoint;
    if (!next) this.events.change({ op: "remove", routes, address });
    else if (wasPrimary && !sameEndpoint(next, endpoint)) this.events.change({ op: "put", routes, endpoint: next });
    if (route.empty) this.emptyRoutes.onOutOfService(route, loss);
    if (policyScope !== undefined) this.changeOptions(route, () => route.policyBindings--);
    if (route.liveBindings === 0) this.setOptions(route, NO_OPTIONS);
    if (route.empty) this.dnsDependent.delete(route);
    this.routes.prune(route);
    this.count(binding, -1);
  }

  private setOptions(route: RouteRecord | undefined, options: RouteOptions): void {
    if (!route || sameOptions(route.announced, options)) return;
    this.events.record({ op: "options", route: route.key, options });
    const formerService = route.announced.routeServiceUrl;
    this.changeOptions(route, () => {
      route.announced = sameOptions(options, NO_OPTIONS) ? NO_OPTIONS : options;
      this.validateService(route);
    });
    if (options.routeServiceUrl) this.countName(serviceLocation(new URL(options.routeServiceUrl)).host, 1);
    if (formerService) this.countName(serviceLocation(new URL(formerService)).host, -1);
  }

  /** To drop the registration instead would leave the route's other endpoints open without their service. */
  private validateService(route: RouteRecord): void {
    const { routeServiceUrl } = route.announced;
    const service = routeServiceUrl ? serviceLocation(new URL(routeServiceUrl)) : null;
    const cause = service && this.validator.whyForbidden(service);
    if (cause && !route.overrides.routeServiceUrl) this.events.refusal?.(route.key, "route service", cause);
    route.override({ routeServiceUrl: cause ? UNREACHABLE_SERVICE : undefined });
    if (service && this.validator.dependsOnDns(service)) this.dnsDependent.add(route);
  }

  private changeOptions(route: RouteRecord, change: () => unknown): void {
    const before = route.options;
    change();
    if ((route.empty && route.idleState === "gone") || sameOptions(before, route.options)) return;
    this.events.change(this.optionsOf(route));
  }

  private optionsOf({ key, options }: RouteRecord): TableChange {
    return { op: "options", route: key, options };
  }

  private count(binding: Binding, step: 1 | -1): void {
    if (isLive(binding.source)) this.liveBindings += step;
    this.countName(binding.registration.endpoint.host, step);
  }

  private countName(host: string, step: 1 | -1): void {
    if (isName(host)) this.events.name(host, step === 1);
  }
}

import type { ProxySettings } from "../../config/settings.js";
import { isListed, originOf } from "../access-lists.js";
import type { Client } from "../client.js";
import { FAILURES, type Failure, Refusal } from "../failures.js";
import type { RequestContext, Rule } from "../filter.js";
import type { RequestHead } from "../../protocols/http/message.js";
import { type Figures, type LimitUsage, type Scope, SCOPES } from "./usage.js";
import { clock } from "../../base/clock.js";
import { clientKey, loadAddressParser } from "./client-key.js";
import { RateLimiter } from "./rate-limiter.js";
import { ConnectionLimiter } from "./connection-limiter.js";

/** Nobody knows when a connection will end. */
const RETRY_WHEN_FULL_S = 1;
/** A tunnel that holds a client's slot has this, the client's key and a space before the rest of its note. */
const SLOT_MARK = "@";

interface Host {
  readonly settings: ProxySettings;
  warn(message: string, fields: Record<string, string | number>): void;
}

/** What one request has been let in to. A request that is routed again is not counted twice. */
interface Admission {
  isClientAdmitted: boolean;
  route: string | null;
  /** The keys under which it counts as a connection until it ends. */
  clientSlot: string | null;
  routeSlot: string | null;
}

/** Who a request counts against, or null if it is a balancer's own. */
export function keyOf(request: RequestHead, client: Client, settings: ProxySettings): string | null {
  if (client.isBalancer) return null;
  if (!client.isTrusted) return (client.key ??= clientKey(client.address));
  const origin = originOf(request, client, settings);
  return origin === null || isListed(origin, settings.trustedProxies) ? null : clientKey(origin);
}

/** One worker's part in the limits on clients and routes. */
export class Limiter {
  readonly connections = {
    client: new ConnectionLimiter(() => this.tellSoon()),
    route: new ConnectionLimiter(() => this.tellSoon()),
  };
  readonly rates = { client: new RateLimiter(), route: new RateLimiter() };
  private readonly admissions = new WeakMap<RequestContext, Admission>();
  private isTellingSoon = false;

  constructor(
    private readonly proxy: Host,
    private readonly send: (usage: LimitUsage) => void,
  ) {}

  configure({ limits }: ProxySettings): void {
    const { connections, rates } = this;
    connections.client.setLimit(limits.clientConnections);
    connections.route.setLimit(limits.routeConnections);
    rates.client.setLimit(limits.clientRate, limits.clientBurst);
    rates.route.setLimit(limits.routeRate, limits.routeBurst);
    if (this.limits("client")) loadAddressParser();
  }

  /** Whether any limit is set on clients, or on routes. */
  limits(scope: Scope): boolean {
    return this.connections[scope].isLimited || this.rates[scope].isLimited;
  }

  // Connections

  /** Returns the slot that a connection now holds, or null if its client has all that it may. */
  admitConnection(address: string): string | null {
    const key = clientKey(address);
    if (!this.connections.client.hasRoom(key)) return null;
    this.connections.client.take(key);
    return key;
  }

  // Requests

  admitClient(context: RequestContext): Refusal | undefined {
    const { client, request } = context;
    const key = keyOf(request, client, this.proxy.settings);
    if (key === null) return;
    if (context.isDryRun) return this.wouldRefuse("client", key);
    const admission = this.admissionOf(context);
    if (admission.isClientAdmitted) return;
    admission.isClientAdmitted = true;
    const connections = this.connections.client;
    // A connection has no slot if it is older than the limit, if there was none when it came, or if it is a proxy's.
    if (connections.isLimited && client.slot === null) {
      const hasRoom = connections.hasRoom(key);
      if (!client.isTrusted) client.isOverLimit = !hasRoom;
      if (!hasRoom) return this.refuse("client_connections", "client", key, RETRY_WHEN_FULL_S);
      connections.take(key);
      if (client.isTrusted) admission.clientSlot = key;
      else client.slot = key;
    }
    const wait = this.rates.client.spend(key, clock.now);
    return wait === 0 ? undefined : this.refuse("client_rate", "client", key, wait);
  }

  /** It gives up a slot that it has on another route. */
  admitToRoute(context: RequestContext, route: string): Refusal | undefined {
    if (!this.limits("route")) return;
    if (context.isDryRun) return this.wouldRefuse("route", route);
    const admission = this.admissionOf(context);
    if (admission.route === route) return;
    const connections = this.connections.route;
    if (admission.routeSlot !== null) connections.free(admission.routeSlot);
    admission.route = route;
    admission.routeSlot = null;
    if (!connections.hasRoom(route)) return this.refuse("route_connections", "route", route, RETRY_WHEN_FULL_S);
    const wait = this.rates.route.spend(route, clock.now);
    if (connections.isLimited && wait === 0) connections.take((admission.routeSlot = route));
    return wait === 0 ? undefined : this.refuse("route_rate", "route", route, wait);
  }

  private admissionOf(context: RequestContext): Admission {
    const known = this.admissions.get(context);
    if (known !== undefined) return known;
    const admission: Admission = { isClientAdmitted: false, route: null, clientSlot: null, routeSlot: null };
    this.admissions.set(context, admission);
    context.onEnd(() => {
      if (admission.clientSlot !== null) this.connections.client.free(admission.clientSlot);
      if (admission.routeSlot !== null) this.connections.route.free(admission.routeSlot);
    });
    return admission;
  }

  /** The limits on a key as they stand at this moment. Nothing is spent. */
  *describe(scope: Scope, key: string): Generator<Rule> {
    const { limits } = this.proxy.settings;
    const [most, rate] = [limits[`${scope}Connections`], limits[`${scope}Rate`]];
    if (most > 0) {
      const stops = !this.connections[scope].hasRoom(key);
      yield { setting: `limits.${scope}_connections`, does: `allows ${key} ${most} at a time`, stops };
    }
    if (rate > 0) {
      const does = `allows ${key} ${rate} a second, and ${limits[`${scope}Burst`] || rate} at once`;
      yield { setting: `limits.${scope}_rate`, does, stops: this.rates[scope].isSpent(key, clock.now) };
    }
  }

  private wouldRefuse(scope: Scope, key: string): Refusal | undefined {
    const reached = [...this.describe(scope, key)].find(({ stops }) => stops);
    return reached && new Refusal(reached.setting.slice("limits.".length) as Failure);
  }

  private refuse(failure: `${Scope}_${"connections" | "rate"}`, scope: Scope, key: string, wait: number): Refusal {
    this.proxy.warn(`refused a request at ${FAILURES[failure].limit}`, { [scope]: key });
    return new Refusal(failure, "", wait);
  }

  // Tunnels. They count towards their route even while it has no limit, since they may outlast many reloads.

  /** The tunnel takes the request's place. Returns its note. */
  onTunnelOpened(context: RequestContext, route: string, note: string): string {
    const admission = this.admissions.get(context);
    this.connections.route.take(route);
    if (admission === undefined) return note;
    const { clientSlot } = admission;
    admission.clientSlot = null;
    return withSlot(note, clientSlot);
  }

  onTunnelArrived(route: string, note: string): void {
    const { slot } = splitNote(note);
    if (slot !== null) this.connections.client.take(slot);
    this.connections.route.take(route);
  }

  /** Returns the rest of its note. */
  onTunnelGone(route: string, note: string): string {
    const { slot, rest } = splitNote(note);
    if (slot !== null) this.connections.client.free(slot);
    this.connections.route.free(route);
    return rest;
  }

  // Other workers

  onTick(): void {
    if (!this.limits("client") && !this.limits("route")) return;
    for (const scope of SCOPES) {
      const connections = this.connections[scope];
      this.tell(
        scope,
        [...connections.takeFalls(), ...connections.takeRises()],
        this.rates[scope].takeSpending(clock.now),
      );
    }
  }

  hear({ scope, open, spent }: LimitUsage): void {
    clock.update();
    this.connections[scope].setElsewhere(open);
    this.rates[scope].charge(spent, clock.now);
  }

  /** With no master, nobody would say when the others' connections end. */
  standAlone(): void {
    for (const scope of SCOPES) this.connections[scope].forgetElsewhere();
  }

  private tellSoon(): void {
    if (this.isTellingSoon) return;
    this.isTellingSoon = true;
    setImmediate(() => {
      this.isTellingSoon = false;
      for (const scope of SCOPES) this.tell(scope, this.connections[scope].takeFalls(), []);
    });
  }

  private tell(scope: Scope, open: Figures, spent: Figures): void {
    if (open.length + spent.length > 0) this.send({ type: "limit-usage", scope, open, spent });
  }
}

export function withSlot(note: string, slot: string | null): string {
  return slot === null ? note : `${SLOT_MARK}${slot} ${note}`;
}

function splitNote(note: string): { slot: string | null; rest: string } {
  if (!note.startsWith(SLOT_MARK)) return { slot: null, rest: note };
  const end = note.indexOf(" ");
  return { slot: note.slice(SLOT_MARK.length, end), rest: note.slice(end + 1) };
}

import type { ProxySettings } from "../../config/settings.js";
import { isListed, originOf } from "../access.js";
import type { Client } from "../client.js";
import { FAILURES, Refusal } from "../failures.js";
import type { Proxy } from "../sides.js";
import type { RequestHead } from "../../protocols/http/message.js";
import { type Figures, type LimitUsage, type Scope, SCOPES } from "./usage.js";
import { clock } from "../../base/clock.js";
import { clientKey } from "./client-key.js";
import { RateLimiter } from "./rate-limiter.js";
import { ConnectionLimiter } from "./connection-limiter.js";

/** Nobody knows when a connection will end. */
const RETRY_WHEN_FULL_S = 1;
/** A tunnel that holds a client's seat has this, the client's key and a space before the rest of its note. */
const SEAT_MARK = "@";

/** A request, and the keys under which it counts until it ends. */
export interface Applicant {
  readonly client: Client;
  readonly request: RequestHead;
  clientSeat: string | null;
  routeSeat: string | null;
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
  /** Whether any limit is set. */
  isOn = false;
  readonly seats = {
    client: new ConnectionLimiter(() => this.tellSoon()),
    route: new ConnectionLimiter(() => this.tellSoon()),
  };
  readonly rates = { client: new RateLimiter(), route: new RateLimiter() };
  private isTellingSoon = false;

  constructor(
    private readonly proxy: Pick<Proxy, "settings" | "warn">,
    private readonly send: (usage: LimitUsage) => void,
  ) {}

  configure({ limits }: ProxySettings): void {
    const { seats, rates } = this;
    seats.client.setLimit(limits.clientConnections);
    seats.route.setLimit(limits.routeConnections);
    rates.client.setLimit(limits.clientRate, limits.clientBurst);
    rates.route.setLimit(limits.routeRate, limits.routeBurst);
    this.isOn = SCOPES.some((scope) => seats[scope].isLimited || rates[scope].isLimited);
  }

  // Connections

  /** Returns the seat that a connection now holds, or null if its client has all that it may. */
  seatConnection(address: string): string | null {
    const key = clientKey(address);
    if (!this.seats.client.hasRoom(key)) return null;
    this.seats.client.take(key);
    return key;
  }

  // Requests

  admitClient(applicant: Applicant): Refusal | null {
    const { client, request } = applicant;
    const seats = this.seats.client;
    const key = keyOf(request, client, this.proxy.settings);
    if (key === null) return null;
    // A connection has no seat if it is older than the limit, if there was none when it came, or if it is a proxy's.
    if (seats.isLimited && client.seat === null) {
      const hasRoom = seats.hasRoom(key);
      if (!client.isTrusted) client.isOverLimit = !hasRoom;
      if (!hasRoom) return this.refuse("client_connections", "client", key, RETRY_WHEN_FULL_S);
      seats.take(key);
      if (client.isTrusted) applicant.clientSeat = key;
      else client.seat = key;
    }
    const wait = this.rates.client.spend(key, clock.now);
    return wait === 0 ? null : this.refuse("client_rate", "client", key, wait);
  }

  /** It gives up a seat that it has on another route. */
  admitToRoute(applicant: Applicant, route: string): Refusal | null {
    const seats = this.seats.route;
    if (applicant.routeSeat !== null) seats.free(applicant.routeSeat);
    applicant.routeSeat = null;
    if (!seats.hasRoom(route)) return this.refuse("route_connections", "route", route, RETRY_WHEN_FULL_S);
    const wait = this.rates.route.spend(route, clock.now);
    if (wait > 0) return this.refuse("route_rate", "route", route, wait);
    if (seats.isLimited) seats.take((applicant.routeSeat = route));
    return null;
  }

  release(applicant: Applicant): void {
    if (applicant.clientSeat !== null) this.seats.client.free(applicant.clientSeat);
    if (applicant.routeSeat !== null) this.seats.route.free(applicant.routeSeat);
    applicant.clientSeat = applicant.routeSeat = null;
  }

  private refuse(failure: `${Scope}_${"connections" | "rate"}`, scope: Scope, key: string, wait: number): Refusal {
    this.proxy.warn(`refused a request at ${FAILURES[failure].limit}`, { [scope]: key });
    return new Refusal(failure, "", wait);
  }

  // Tunnels. They count towards their route even while it has no limit, since they may outlast many reloads.

  /** The tunnel takes the request's place. Returns its note. */
  onTunnelOpened(applicant: Applicant, route: string, note: string): string {
    const { clientSeat } = applicant;
    this.seats.route.take(route);
    applicant.clientSeat = null;
    return withSeat(note, clientSeat);
  }

  onTunnelArrived(route: string, note: string): void {
    const { seat } = splitNote(note);
    if (seat !== null) this.seats.client.take(seat);
    this.seats.route.take(route);
  }

  /** Returns the rest of its note. */
  onTunnelGone(route: string, note: string): string {
    const { seat, rest } = splitNote(note);
    if (seat !== null) this.seats.client.free(seat);
    this.seats.route.free(route);
    return rest;
  }

  // Other workers

  onTick(): void {
    if (!this.isOn) return;
    for (const scope of SCOPES) {
      const seats = this.seats[scope];
      this.tell(scope, [...seats.takeFalls(), ...seats.takeRises()], this.rates[scope].takeSpending(clock.now));
    }
  }

  hear({ scope, open, spent }: LimitUsage): void {
    clock.update();
    this.seats[scope].setElsewhere(open);
    this.rates[scope].charge(spent, clock.now);
  }

  /** With no master, nobody would say when the others' connections end. */
  standAlone(): void {
    for (const scope of SCOPES) this.seats[scope].forgetElsewhere();
  }

  private tellSoon(): void {
    if (this.isTellingSoon) return;
    this.isTellingSoon = true;
    setImmediate(() => {
      this.isTellingSoon = false;
      for (const scope of SCOPES) this.tell(scope, this.seats[scope].takeFalls(), []);
    });
  }

  private tell(scope: Scope, open: Figures, spent: Figures): void {
    if (open.length + spent.length > 0) this.send({ type: "limit-usage", scope, open, spent });
  }
}

export function withSeat(note: string, seat: string | null): string {
  return seat === null ? note : `${SEAT_MARK}${seat} ${note}`;
}

function splitNote(note: string): { seat: string | null; rest: string } {
  if (!note.startsWith(SEAT_MARK)) return { seat: null, rest: note };
  const end = note.indexOf(" ");
  return { seat: note.slice(SEAT_MARK.length, end), rest: note.slice(end + 1) };
}

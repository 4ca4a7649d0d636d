import { isIP } from "node:net";
import { formatAddress, isUnixSocket, type EndpointSpec } from "./changes.js";

/** A host and port, shared by every route that leads there. */
export class Backend {
  readonly address: string;
  readonly isNamed: boolean;
  /** Where to connect. Replaced, never changed, so that a pooled connection can tell that it is out of date. */
  ips: readonly string[];
  /** The one of `ips` to try first. */
  preferredIp = 0;
  /** Its turn among `source_addresses`. Each backend has its own, since ports run out for one destination at a time. */
  nextSource = 0;
  restsUntil = 0;
  /** When it began to refuse connections, and last did. Kept only if requests may wait for an endpoint. */
  refusingSince: number | null = null;
  refusedAt = 0;
  /** When the present instance came, for a slow start. */
  arrivedAt = -Infinity;
  /** Requests that await a response from it, in this worker and in the others. */
  waiting = 0;
  waitingElsewhere = 0;
  /** Those in the others that are known still to wait. */
  waitingLongElsewhere = 0;
  /** How many active routes lead here. */
  uses = 0;

  constructor(
    readonly host: string,
    readonly port: number,
  ) {
    this.address = formatAddress(host, port);
    this.isNamed = isIP(host) === 0 && !isUnixSocket(host);
    this.ips = this.isNamed ? [] : [host];
  }

  /** Whether it knows something that a new object for its address would not. */
  hasState(now: number): boolean {
    const load = this.waiting + this.waitingElsewhere + this.waitingLongElsewhere;
    return load > 0 || this.restsUntil > now || this.refusingSince !== null || this.preferredIp > 0;
  }
}

/** Endpoints with the same key may share connections. */
export type PoolKey = Backend | string;

/** An app instance, as one registration describes it. */
export class Endpoint {
  /** The fields that name it in a request. Made on first use: most endpoints of a large table are rarely chosen. */
  identityLines: string | null = null;
  /** For `Counters`. */
  counterSlot = -1;
  /** The idle connections to it that clients have logged in. They know it by this object, so its route stays active. */
  logins = 0;
  private tlsPoolKey: string | null = null;

  constructor(
    readonly spec: EndpointSpec,
    readonly backend: Backend,
    /** Any certificate will do. */
    readonly isUnverified = false,
    readonly isRouteService = false,
  ) {}

  /** What its certificate must hold, if it speaks TLS. */
  get tlsName(): string | null {
    const { tls, host } = this.spec;
    return tls ? (tls.serverName ?? host).toLowerCase().replace(/(?<=.)\.$/, "") : null;
  }

  /** A connection that has proved one name must never serve another, nor one that has shown one identity stand for another. */
  get poolKey(): PoolKey {
    if (!this.spec.tls) return this.backend;
    return (this.tlsPoolKey ??= [this.isRouteService, this.isUnverified, this.backend.address, this.tlsName].join(" "));
  }
}

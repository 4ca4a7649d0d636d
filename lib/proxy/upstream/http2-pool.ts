import type { Failure } from "../failures.js";
import type { PendingUpstream, Upstream, UpstreamListener } from "../sides.js";
import type { Endpoint } from "../../routing/backend.js";
import { clock } from "../../base/clock.js";
import type { Link } from "../../transport/transport.js";
import { Dial, type DialCaller } from "./dial.js";
import { GrpcCheck } from "./grpc-check.js";
import type { Http1Pool } from "./http1-pool.js";
import { Http1Upstream } from "./http1-upstream.js";
import { Http2Connection, type ConnectionCaller } from "./http2-connection.js";

/** How long a backend that chose HTTP/1.1 by ALPN is not offered HTTP/2 again. */
const FALLBACK_MS = 60_000;

class Waiter implements PendingUpstream {
  readonly isReady = false;
  /** Where it was sent when the backend turned out to speak HTTP/1.1. */
  forwarded: PendingUpstream | null = null;

  constructor(
    private readonly pool: Http2Pool,
    readonly exchange: UpstreamListener,
  ) {}

  release(): void {
    if (this.forwarded === null) this.pool.forget(this);
    else this.forwarded.release();
  }
}

/** A connection on its way: a dial, and then the wait for the backend's settings. */
class Opening implements DialCaller, ConnectionCaller {
  readonly since = clock.now;
  private step: Dial | Http2Connection;

  constructor(
    private readonly pool: Http2Pool,
    private readonly endpoint: Endpoint,
  ) {
    this.step = new Dial(pool.http1.proxy, endpoint, true, this);
  }

  cancel(): void {
    this.step.cancel();
  }

  onDialled(link: Link, ips: readonly string[]): void {
    const { http1, grpc } = this.pool;
    const { tlsName, poolKey } = this.endpoint;
    if (tlsName !== null && link.agreedProtocol() !== "h2") {
      return this.pool.fallBack(this, new Http1Upstream(http1, link, poolKey, ips, http1.era));
    }
    this.step = new Http2Connection(http1.proxy, link, tlsName === null ? "http" : "https", ips, grpc, this);
  }

  onDialFailed(failure: Failure, detail: string): void {
    this.pool.onOpeningFailed(this, (exchange) => exchange.onUpstreamFailure(failure, detail));
  }

  onConnectionReady(connection: Http2Connection): void {
    if (connection.isOpen && connection.session.capacity > 0) return this.pool.adopt(this, connection);
    connection.cancel();
    this.onDialFailed("backend_refused_stream", "it allows no streams");
  }

  onException(error: unknown): void {
    this.cancel();
    this.pool.onOpeningFailed(this, (exchange) => exchange.onException(error));
  }
}

/** The HTTP/2 connections to one backend. Requests that find none with room share as few new ones as will hold them. */
export class Http2Pool {
  readonly grpc: GrpcCheck;
  private readonly connections = new Set<Http2Connection>();
  private readonly openings = new Set<Opening>();
  private readonly waiters = new Set<Waiter>();
  /** How many streams the next connection is expected to allow. */
  private capacity: number;
  private fallsBackUntil = 0;

  constructor(
    readonly http1: Http1Pool,
    private endpoint: Endpoint,
  ) {
    this.capacity = http1.proxy.settings.limits.streams;
    this.grpc = new GrpcCheck(http1.proxy, (call) => this.open(this.endpoint, call, true));
  }

  get size(): number {
    return this.connections.size;
  }

  open(endpoint: Endpoint, exchange: UpstreamListener, mayBePooled: boolean): Upstream | PendingUpstream {
    this.endpoint = endpoint;
    if (clock.now < this.fallsBackUntil) return this.http1.open(endpoint, exchange, mayBePooled);
    if (mayBePooled) {
      for (const connection of this.connections) {
        if (connection.hasRoomFor(exchange.request) && connection.ips === endpoint.backend.ips)
          return connection.serve(exchange, true);
      }
    }
    const waiter = new Waiter(this, exchange);
    this.waiters.add(waiter);
    this.openAsNeeded();
    return waiter;
  }

  /** How many of those who wait have no place on a connection that is being opened. */
  private get shortfall(): number {
    return this.waiters.size - this.openings.size * this.capacity;
  }

  private openAsNeeded(): void {
    while (this.shortfall > 0) this.openings.add(new Opening(this, this.endpoint));
  }

  forget(waiter: Waiter): void {
    if (!this.waiters.delete(waiter)) return;
    const overdueSince = clock.now - this.http1.proxy.settings.timeouts.connect;
    this.cancelOpeningsSince(this.waiters.size === 0 ? Infinity : overdueSince);
    this.openAsNeeded();
  }

  private cancelOpeningsSince(time: number): void {
    for (const opening of this.openings) {
      if (opening.since <= time && this.openings.delete(opening)) opening.cancel();
    }
  }

  /** The `count` who have waited longest get their answer. What one of them does may add or remove others. */
  private answer(count: number, give: (waiter: Waiter) => void): void {
    const answered = [...this.waiters].slice(0, Math.max(count, 0));
    for (const waiter of answered) {
      if (!this.waiters.delete(waiter)) continue;
      try {
        give(waiter);
      } catch (error) {
        waiter.exchange.onException(error);
      }
    }
    this.openAsNeeded();
  }

  adopt(opening: Opening, connection: Http2Connection): void {
    this.openings.delete(opening);
    this.capacity = connection.session.capacity;
    this.answer(connection.session.capacity, ({ exchange }) =>
      exchange.onUpstreamReady(connection.serve(exchange, false)),
    );
    this.connections.add(connection);
  }

  fallBack(opening: Opening, connection: Http1Upstream): void {
    const { endpoint, http1 } = this;
    const spare = [connection];
    this.openings.delete(opening);
    this.cancelOpeningsSince(Infinity);
    this.fallsBackUntil = clock.now + FALLBACK_MS;
    this.answer(Infinity, (waiter) => {
      const upstream = spare.pop()?.serve(waiter.exchange, false) ?? http1.open(endpoint, waiter.exchange, false);
      if (upstream.isReady) waiter.exchange.onUpstreamReady(upstream);
      else waiter.forwarded = upstream;
    });
    spare.pop()?.close();
  }

  onOpeningFailed(opening: Opening, tell: (exchange: UpstreamListener) => void): void {
    if (this.openings.delete(opening)) this.answer(this.shortfall, ({ exchange }) => tell(exchange));
  }

  retireAll(): void {
    for (const connection of this.connections) connection.retire();
    this.cancelOpeningsSince(Infinity);
    this.openAsNeeded();
  }

  /** Returns whether the pool is still of use. */
  closeIdleSince(time: number): boolean {
    for (const connection of this.connections) {
      if (connection.isIdleSince(time)) connection.cancel();
      if (connection.isClosed) this.connections.delete(connection);
    }
    if (this.waiters.size === 0) this.cancelOpeningsSince(Infinity);
    return this.connections.size > 0 || this.waiters.size > 0 || clock.now < this.fallsBackUntil;
  }
}

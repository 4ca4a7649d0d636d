import type { Exchange } from "../exchange/exchange.js";
import type { Failure } from "../exchange/failures.js";
import type { PendingUpstream, Upstream } from "../exchange/sides.js";
import type { Endpoint } from "../routing/backend.js";
import { clock } from "../transport/clock.js";
import type { Link } from "../transport/transport.js";
import { Dial, type DialCaller } from "./dial.js";
import type { Http1Pool } from "./http1-pool.js";
import { Http1Upstream } from "./http1-upstream.js";
import { Http2Session, type SessionOwner } from "./http2-session.js";

/** How long a backend that chose HTTP/1.1 by ALPN is not offered HTTP/2 again. */
const FALLBACK_MS = 60_000;

class Waiter implements PendingUpstream {
  readonly isReady = false;
  /** Where it was sent when the backend turned out to speak HTTP/1.1. */
  forwarded: PendingUpstream | null = null;

  constructor(
    private readonly pool: Http2Pool,
    readonly exchange: Exchange,
  ) {}

  release(): void {
    if (this.forwarded === null) this.pool.forget(this);
    else this.forwarded.release();
  }
}

/** The HTTP/2 connections to one backend. Requests that find none with room share one new connection. */
export class Http2Pool implements DialCaller, SessionOwner {
  private readonly sessions = new Set<Http2Session>();
  private readonly waiters = new Set<Waiter>();
  /** A dial, and then a session that awaits the backend's settings. */
  private opening: { cancel(): void } | null = null;
  private openingSince = 0;
  private fallsBackUntil = 0;

  constructor(
    private readonly http1: Http1Pool,
    private endpoint: Endpoint,
  ) {}

  open(endpoint: Endpoint, exchange: Exchange, mayBePooled: boolean): Upstream | PendingUpstream {
    this.endpoint = endpoint;
    if (clock.now < this.fallsBackUntil) return this.http1.open(endpoint, exchange, mayBePooled);
    if (mayBePooled) {
      for (const session of this.sessions) {
        if (session.hasRoom && session.ips === endpoint.backend.ips) return session.serve(exchange, true);
      }
    }
    const waiter = new Waiter(this, exchange);
    this.waiters.add(waiter);
    this.openIfNeeded();
    return waiter;
  }

  private openIfNeeded(): void {
    if (this.opening !== null || this.waiters.size === 0) return;
    this.openingSince = clock.now;
    this.opening = new Dial(this.http1.proxy.transport, this.endpoint, true, this);
  }

  forget(waiter: Waiter): void {
    if (!this.waiters.delete(waiter)) return;
    if (this.waiters.size > 0 && clock.now - this.openingSince < this.http1.proxy.settings.timeouts.connect) return;
    this.opening?.cancel();
    this.opening = null;
    this.openIfNeeded();
  }

  /** Those who wait now get their answer while `goesOn`. What one of them does may add or remove others. */
  private answer(give: (waiter: Waiter) => void, goesOn = (): boolean => true): void {
    this.opening = null;
    const waiters = [...this.waiters];
    for (const waiter of waiters) {
      if (!goesOn() || !this.waiters.delete(waiter)) continue;
      try {
        give(waiter);
      } catch (error) {
        waiter.exchange.onException(error);
      }
    }
    this.openIfNeeded();
  }

  onDialled(link: Link, ips: readonly string[]): void {
    const { endpoint, http1 } = this;
    if (endpoint.tlsName === null || link.agreedProtocol() === "h2") {
      this.opening = new Http2Session(http1.proxy, link, endpoint.tlsName === null ? "http" : "https", ips, this);
      return;
    }
    this.fallsBackUntil = clock.now + FALLBACK_MS;
    let dialled: Http1Upstream | null = new Http1Upstream(http1, link, endpoint.poolKey, ips);
    this.answer((waiter) => {
      const upstream = dialled?.serve(waiter.exchange, false) ?? http1.open(endpoint, waiter.exchange, false);
      dialled = null;
      if (upstream.isReady) waiter.exchange.onUpstreamReady(upstream);
      else waiter.forwarded = upstream;
    });
  }

  onDialFailed(failure: Failure, detail: string): void {
    this.answer(({ exchange }) => exchange.onUpstreamFailure(failure, detail));
  }

  onSessionReady(session: Http2Session): void {
    this.sessions.add(session);
    if (!session.hasRoom) return this.onDialFailed("connect_failed", "it allows no streams");
    this.answer(
      ({ exchange }) => exchange.onUpstreamReady(session.serve(exchange, false)),
      () => session.hasRoom,
    );
  }

  onSessionGone(session: Http2Session, failure: Failure, detail: string): void {
    this.sessions.delete(session);
    if (this.opening === session) this.onDialFailed(failure, detail);
  }

  onException(error: unknown): void {
    this.opening?.cancel();
    this.answer(({ exchange }) => exchange.onException(error));
  }

  /** Returns whether the pool is still of use. */
  closeIdleSince(time: number): boolean {
    for (const session of this.sessions) if (session.isIdleSince(time)) session.cancel();
    return this.sessions.size > 0 || this.waiters.size > 0 || clock.now < this.fallsBackUntil;
  }
}

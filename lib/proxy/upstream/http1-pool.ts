import { emptyList } from "../../base/empty-list.js";
import type { Failure } from "../failures.js";
import type { Proxy } from "../proxy.js";
import type { PendingUpstream, Upstream, UpstreamListener } from "../sides.js";
import type { Endpoint, PoolKey } from "../../routing/backend.js";
import type { Link } from "../../transport/transport.js";
import { Dial, type DialCaller } from "./dial.js";
import { Http1Upstream } from "./http1-upstream.js";

/** A worker's idle HTTP/1.1 connections to backends. */
export class Http1Pool {
  /** Oldest first. The newest is taken, so that those which a burst left behind grow old and close. */
  private readonly idle = new Map<PoolKey, Http1Upstream[]>();
  /** A connection from an earlier one is not kept. */
  era = 0;

  constructor(readonly proxy: Proxy) {}

  open(endpoint: Endpoint, exchange: UpstreamListener, mayBePooled: boolean): Upstream | PendingUpstream {
    const connections = mayBePooled ? this.idle.get(endpoint.poolKey) : undefined;
    for (let connection = connections?.pop(); connection !== undefined; connection = connections?.pop()) {
      if (connection.ips === endpoint.backend.ips) return connection.serve(exchange, true);
      connection.close();
    }
    return new PendingConnection(this, endpoint, exchange);
  }

  keep(connection: Http1Upstream): void {
    let connections = this.idle.get(connection.poolKey);
    if (connections === undefined) this.idle.set(connection.poolKey, (connections = emptyList()));
    if (connection.era === this.era && connections.length < this.proxy.settings.idleConnections)
      connections.push(connection);
    else connection.close();
  }

  drop(connection: Http1Upstream): void {
    const connections = this.idle.get(connection.poolKey) ?? [];
    const index = connections.indexOf(connection);
    if (index !== -1) connections.splice(index, 1);
    connection.close();
  }

  retireAll(): void {
    this.era++;
    this.closeIdleSince(Infinity);
  }

  closeIdle(key: PoolKey): void {
    for (const connection of this.idle.get(key)?.splice(0) ?? []) connection.close();
  }

  closeIdleSince(time: number): number {
    let closed = 0;
    for (const [key, connections] of this.idle) {
      const firstFresh = connections.findIndex((connection) => connection.idleSince > time);
      const stale = connections.splice(0, firstFresh === -1 ? connections.length : firstFresh);
      for (const old of stale) old.close();
      closed += stale.length;
      if (connections.length === 0) this.idle.delete(key);
    }
    return closed;
  }
}

class PendingConnection implements PendingUpstream, DialCaller {
  readonly isReady = false;
  private readonly dial: Dial;
  private readonly era: number;

  constructor(
    private readonly pool: Http1Pool,
    private readonly endpoint: Endpoint,
    private readonly exchange: UpstreamListener,
  ) {
    this.era = pool.era;
    this.dial = new Dial(pool.proxy, endpoint, false, this);
  }

  onDialled(link: Link, ips: readonly string[]): void {
    const upstream = new Http1Upstream(this.pool, link, this.endpoint.poolKey, ips, this.era);
    this.exchange.onUpstreamReady(upstream.serve(this.exchange, false));
  }

  onDialFailed(failure: Failure, detail: string): void {
    this.exchange.onUpstreamFailure(failure, detail);
  }

  onException(error: unknown): void {
    this.exchange.onException(error);
  }

  release(): void {
    this.dial.cancel();
  }
}

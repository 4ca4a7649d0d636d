import { isDeepStrictEqual } from "node:util";
import type { ProxySettings } from "../../config/settings.js";
import type { BackendTls } from "../../config/tls-settings.js";
import type { Proxy } from "../proxy.js";
import type { PendingUpstream, Upstream, Upstreams, UpstreamListener } from "../sides.js";
import { needsOwnConnection } from "../../protocols/http/message.js";
import type { Endpoint, PoolKey } from "../../routing/backend.js";
import { clock } from "../../base/clock.js";
import { onEveryTick } from "../../base/ticks.js";
import { Http1Pool } from "./http1-pool.js";
import { Http2Pool } from "./http2-pool.js";

/** nginx, and others too, end a whole connection at 8 KiB. The rest is for the fields that the router adds. */
const LONG_HEAD = 7 * 1024;

/** A worker's connections to backends, of either protocol. */
export class Pools implements Upstreams {
  private readonly http1: Http1Pool;
  private readonly http2 = new Map<PoolKey, Http2Pool>();
  private readonly http2ForLongHeads = new Map<PoolKey, Http2Pool>();
  private keptSettings: unknown[] | null = null;

  constructor(
    proxy: Proxy,
    private readonly onDial: () => void,
  ) {
    this.http1 = new Http1Pool(proxy);
    onEveryTick(() => this.closeIdleSince(clock.now - proxy.settings.timeouts.backendIdle));
  }

  open(endpoint: Endpoint, exchange: UpstreamListener, mayBePooled: boolean): Upstream | PendingUpstream {
    const upstream = this.openInPool(endpoint, exchange, mayBePooled);
    if (!upstream.isReady) this.onDial();
    return upstream;
  }

  private openInPool(endpoint: Endpoint, exchange: UpstreamListener, mayBePooled: boolean): Upstream | PendingUpstream {
    const { downstream, attempts, request } = exchange;
    const own = attempts && downstream.privateConnections?.take(attempts.plan.route.key, endpoint);
    if (own) return own.serve(exchange, true);
    if (endpoint.spec.protocol !== "http2" || needsOwnConnection(request)) {
      return this.http1.open(endpoint, exchange, mayBePooled);
    }
    const pools = request.fields.textLength + request.target.length > LONG_HEAD ? this.http2ForLongHeads : this.http2;
    let pool = pools.get(endpoint.poolKey);
    if (pool === undefined) pools.set(endpoint.poolKey, (pool = new Http2Pool(this.http1, endpoint)));
    return pool.open(endpoint, exchange, mayBePooled);
  }

  /** A connection keeps these settings for life, so a change to one retires all. `tls` has the contents of the files. */
  configure({ sourceAddresses, limits }: ProxySettings, tls: BackendTls): void {
    const kept = [tls, sourceAddresses, limits.responseHead, limits.streams, limits.controlFrames];
    if (this.keptSettings && !isDeepStrictEqual(kept, this.keptSettings)) this.retireAll();
    this.keptSettings = kept;
  }

  /** No connection that is open now gets another request. */
  private retireAll(): void {
    this.http1.retireAll();
    for (const pool of [...this.http2.values(), ...this.http2ForLongHeads.values()]) pool.retireAll();
  }

  closeIdleTo({ poolKey }: Endpoint): void {
    this.http1.closeIdle(poolKey);
    for (const pools of [this.http2, this.http2ForLongHeads]) pools.get(poolKey)?.closeIdleSince(Infinity);
  }

  /** Returns how many it closed. */
  closeIdleSince(time: number): number {
    let closed = this.http1.closeIdleSince(time);
    for (const pools of [this.http2, this.http2ForLongHeads]) {
      for (const [key, pool] of pools) {
        const before = pool.size;
        if (!pool.closeIdleSince(time)) pools.delete(key);
        closed += before - pool.size;
      }
    }
    return closed;
  }
}

import type { Exchange } from "../exchange/exchange.js";
import type { PendingUpstream, Proxy, Upstream, Upstreams } from "../exchange/sides.js";
import type { Backend, Endpoint } from "../routing/backend.js";
import { clock } from "../transport/clock.js";
import { TICK_MS } from "../transport/deadlines.js";
import { Dial } from "./dial.js";
import type { Http1Upstream } from "./http1-upstream.js";

/** A worker's idle connections to backends. */
export class Pool implements Upstreams {
  /** Oldest first. The newest is taken, so that those which a burst left behind grow old and close. */
  private readonly idle = new Map<Backend, Http1Upstream[]>();

  constructor(readonly proxy: Proxy) {
    setInterval(() => this.closeIdleSince(clock.now - proxy.settings.timeouts.backendIdle), TICK_MS).unref();
  }

  open(endpoint: Endpoint, exchange: Exchange, mayBePooled: boolean): Upstream | PendingUpstream {
    const { backend } = endpoint;
    const connections = mayBePooled && !endpoint.spec.tls ? this.idle.get(backend) : undefined;
    for (let connection = connections?.pop(); connection !== undefined; connection = connections?.pop()) {
      if (connection.ips === backend.ips) return connection.serve(exchange, true);
      connection.close();
    }
    return new Dial(this, endpoint, exchange);
  }

  keep(connection: Http1Upstream): void {
    let connections = this.idle.get(connection.backend);
    if (connections === undefined) this.idle.set(connection.backend, (connections = []));
    if (connections.length < this.proxy.settings.idleConnections) connections.push(connection);
    else connection.close();
  }

  drop(connection: Http1Upstream): void {
    const connections = this.idle.get(connection.backend) ?? [];
    const index = connections.indexOf(connection);
    if (index !== -1) connections.splice(index, 1);
    connection.close();
  }

  closeIdleSince(time: number): void {
    for (const [backend, connections] of this.idle) {
      const firstFresh = connections.findIndex((connection) => connection.idleSince > time);
      for (const old of connections.splice(0, firstFresh === -1 ? connections.length : firstFresh)) old.close();
      if (connections.length === 0) this.idle.delete(backend);
    }
  }
}

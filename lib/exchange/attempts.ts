import type { RequestHead } from "../http1/message.js";
import type { Backend, Endpoint } from "../routing/backend.js";
import type { Route } from "../routing/route.js";
import { clock } from "../transport/clock.js";
import type { Failure } from "./failures.js";
import { judge, type Verdict } from "./retry.js";
import type { Proxy, Upstream } from "./sides.js";

const NONE_TRIED: readonly Backend[] = [];
const REFUSALS_OF_HTTP1 = new Set<Failure>(["backend_handshake_failed", "backend_reset"]);

/** One request's way through the endpoints of its route. */
export class Attempts {
  count = 1;
  endpoint: Endpoint;
  readonly firstAt = clock.now;
  startedAt = clock.now;
  connectedAt = -1;
  answeredAt = -1;
  localAddress = "";
  private tried = NONE_TRIED;
  private isWaiting = false;

  constructor(
    private readonly proxy: Proxy,
    private readonly route: Route,
  ) {
    // A route that is in the table has an endpoint.
    this.endpoint = this.pick() as Endpoint;
  }

  /** Counts the request among those that await the endpoint's response. */
  startWaiting(): void {
    this.isWaiting = true;
    this.startedAt = clock.now;
    this.connectedAt = -1;
    this.endpoint.backend.waiting++;
  }

  stopWaiting(): void {
    if (this.isWaiting) this.endpoint.backend.waiting--;
    this.isWaiting = false;
  }

  /** Takes note of a failure, and moves to the endpoint to try next, if there is one. */
  advance(failure: Failure, request: RequestHead, upstream: Upstream | null, hasWholeBody: boolean): Verdict["retry"] {
    const { backend, spec } = this.endpoint;
    const sent = upstream === null ? "nothing" : upstream.wasPooled ? "pooled" : "fresh";
    const { retry, endpoint } = judge(failure, request, sent, hasWholeBody);
    // Otherwise any client could unseat a backend that speaks only HTTP/2, by asking it for an upgrade.
    const isExcused = spec.protocol === "http2" && request.upgrade !== null && REFUSALS_OF_HTTP1.has(failure);
    const state = isExcused ? "fine" : endpoint;
    this.stopWaiting();
    if (state === "failing" || state === "unreachable") backend.restsUntil = clock.now + this.proxy.settings.rest;
    if (spec.tls && (state === "unreachable" || state === "displaced")) this.proxy.evict(this.route.key, spec, failure);
    if (retry !== "other") return retry;

    this.tried = [...this.tried, backend];
    const next = this.count < this.proxy.settings.attempts ? this.pick() : null;
    if (next === null) return null;
    this.endpoint = next;
    this.count++;
    return retry;
  }

  private pick(): Endpoint | null {
    const { proxy, route } = this;
    const byLoad = (route.options.balancing ?? proxy.settings.balancing) === "least-connection";
    const endpoint = route.pick(byLoad, this.tried, clock.now);
    if (byLoad && endpoint !== null) proxy.balancedByLoad.add(endpoint.backend);
    return endpoint;
  }
}

import { needsOwnConnection } from "../../protocols/http/message.js";
import type { AttemptsRecord } from "../../observe/request-record.js";
import type { Backend, Endpoint } from "../../routing/backend.js";
import { isHashing } from "../../routing/balancing.js";
import { type EndpointFilter, type Load, requestsWaiting, type Route } from "../../routing/route.js";
import { clock } from "../../base/clock.js";
import { endpointLimit } from "../limits/limiter.js";
import type { Client } from "../client.js";
import type { UpstreamPlan } from "../upstream-plan.js";
import type { Failure } from "../failures.js";
import { decideRetry, type RetryDecision } from "./retry.js";
import type { Proxy, SharedWebSockets } from "../proxy.js";
import type { Upstream } from "../sides.js";
import { type HashKey, hashKeyOf, pickByHash } from "./hashing.js";
import { pickWarm } from "./slow-start.js";
import { indexOf } from "../instance-target.js";

const NONE_TRIED: readonly Backend[] = [];
/** Among equal loads, the choice is random, by weight. */
const AT_RANDOM: Load = () => 0;
const WEBSOCKET = /(?:^|,)\s*websocket\s*(?:,|$)/i;
const REFUSALS_OF_HTTP1 = new Set<Failure>(["backend_handshake_failed", "backend_reset"]);

/** One request's way through the endpoints of its route. */
export class Attempts implements AttemptsRecord {
  count = 1;
  /** A wait for an endpoint counts as the backend's time, and not the router's. */
  firstAt = clock.now;
  startedAt = clock.now;
  connectedAt = -1;
  answeredAt = -1;
  localAddress = "";
  private tried = NONE_TRIED;
  /** Those of `tried` that failed otherwise than by being slow to accept. */
  private ruledOut = NONE_TRIED;
  private isWaiting = false;
  private isLimited = false;
  /** The route on which a handshake is counted. */
  private handshakeRoute: Route | null = null;

  private constructor(
    private readonly proxy: Proxy,
    readonly plan: UpstreamPlan,
    public endpoint: Endpoint,
    private readonly hash: HashKey | null,
  ) {}

  /** `loggedInAt` is the endpoint to which the client has a private connection, if there is one. */
  static begin(
    proxy: Proxy,
    plan: UpstreamPlan,
    client: Client,
    loggedInAt: Endpoint | null = null,
  ): Attempts | Failure {
    const hash = isHashing(plan.options.balancing) ? hashKeyOf(plan, client, proxy.settings) : null;
    const endpoint = pick(proxy, plan, hash, NONE_TRIED, loggedInAt);
    if (endpoint !== null) return new Attempts(proxy, plan, endpoint, hash);
    return plan.pin?.isBinding ? "pinned_instance_gone" : "endpoints_full";
  }

  /** When this attempt must be over, however busy it is. */
  get endsAt(): number {
    const { attemptLimit, request } = this.plan;
    return attemptLimit === 0 || request.upgrade !== null ? Infinity : this.startedAt + attemptLimit;
  }

  get mustConnectBy(): number {
    const { connect, backendHandshake } = this.plan.timeouts;
    return Math.min(this.startedAt + connect + (this.endpoint.spec.tls ? backendHandshake : 0), this.endsAt);
  }

  /** Counts the request among those that await the endpoint's response. */
  startWaiting(): void {
    this.isWaiting = true;
    this.startedAt = clock.now;
    this.connectedAt = -1;
    this.endpoint.backend.waiting++;
    this.isLimited = endpointLimit(this.plan.options, this.proxy.settings) > 0;
    if (this.isLimited) this.proxy.loads.begin(this);
    if (isWebSocket(this.plan))
      this.proxy.webSockets.countHandshake((this.handshakeRoute = this.plan.route), this.endpoint, 1);
  }

  onConnected(upstream: Upstream): void {
    const { fields } = this.proxy.settings.log;
    this.connectedAt = clock.now;
    if (fields.length > 0 && fields.includes("local_address")) this.localAddress = upstream.localAddress();
  }

  onAnswered(): void {
    this.answeredAt = clock.now;
    this.stopWaiting();
  }

  stopWaiting(): void {
    if (!this.isWaiting) return;
    this.isWaiting = false;
    this.endpoint.backend.waiting--;
    if (this.isLimited) this.proxy.loads.end(this);
    if (this.handshakeRoute !== null) this.proxy.webSockets.countHandshake(this.handshakeRoute, this.endpoint, -1);
  }

  /** Takes note of a failure, and moves to the endpoint to try next, if there is one. `onLeaving` is called first. */
  advance(
    failure: Failure,
    upstream: Upstream | null,
    hasWholeBody: boolean,
    onLeaving: () => void,
  ): RetryDecision["retry"] {
    const { plan } = this;
    const sent = upstream === null ? "nothing" : upstream.wasPooled ? "pooled" : "fresh";
    const { retry, endpoint } = decideRetry(failure, plan.request, sent, hasWholeBody);
    this.stopWaiting();
    const next = retry === "other" ? this.pickNext(failure) : null;
    // An endpoint that gets another try is not given up yet.
    if (plan.outside === null && next !== this.endpoint) this.blame(failure, endpoint);
    if (retry !== "other") return retry;
    if (next === null) return null;
    onLeaving();
    this.endpoint = next;
    this.count++;
    return retry;
  }

  private pickNext(failure: Failure): Endpoint | null {
    const { proxy, plan, endpoint } = this;
    this.tried = [...this.tried, endpoint.backend];
    // An app that pauses lets its queue of connections fill, and accepts again a moment later.
    if (failure !== "connect_timeout") this.ruledOut = [...this.ruledOut, endpoint.backend];
    if (this.count >= plan.mostAttempts) return null;
    const next = pick(proxy, plan, this.hash, this.tried);
    if (next !== null) return next;
    // A backend that retires its connections by age can do so before the first stream, and is none the worse for that.
    if (failure === "backend_refused_stream") return endpoint;
    return this.ruledOut.length < this.tried.length ? pick(proxy, plan, this.hash, this.ruledOut) : null;
  }

  private blame(failure: Failure, state: RetryDecision["endpoint"]): void {
    const { backend, spec } = this.endpoint;
    const { request, route } = this.plan;
    // Otherwise any client could get a backend that speaks only HTTP/2 marked as failed, by asking for an upgrade or a login.
    if (spec.protocol === "http2" && needsOwnConnection(request) && REFUSALS_OF_HTTP1.has(failure)) return;
    if (state === "failing" || state === "unreachable") backend.restsUntil = clock.now + this.proxy.settings.rest;
    if (spec.tls && (state === "unreachable" || state === "displaced")) this.proxy.evict(route.key, spec, failure);
  }
}

/**
 * A route service; else where the client is logged in, or pinned; else the one for its key; else, at the first try, one
 * in the router's zone; else any.
 */
function pick(
  proxy: Proxy,
  plan: UpstreamPlan,
  hash: HashKey | null,
  tried: readonly Backend[],
  loggedInAt: Endpoint | null = null,
): Endpoint | null {
  const { settings, loads, table, webSockets } = proxy;
  const { route, pin, outside } = plan;
  if (outside !== null) return outside;
  const limit = endpointLimit(plan.options, settings);
  const eligible = table.down.size === 0 ? plan.fits : notDown(plan, table.down.on(route.key));
  let fits = limit === 0 ? eligible : withRoom(eligible, limit);
  if (loggedInAt !== null && fits?.(loggedInAt) !== false) return loggedInAt;
  const { balancing } = plan.options;
  const byLoad =
    (balancing === undefined || isHashing(balancing) ? settings.balancing : balancing) === "least-connection";
  const isFirst = tried.length === 0;
  const isTunnel = isWebSocket(plan);
  const measured = isTunnel ? webSocketsOn(route, webSockets) : byLoad ? requestsWaiting : null;
  // A canary's two sides would share the turn, and each side's first endpoint would follow every request to the other.
  const load = measured ?? (plan.prefers === null ? null : AT_RANDOM);
  const choose = isTunnel || settings.slowStart === 0 ? chooseAny : chooseWarmFirst;

  let endpoint = isFirst && pin !== null ? route.find(pin.label, pin.value, fits) : null;
  if (endpoint === null && pin?.isBinding) return null;
  if (isFirst && plan.instanceIndex !== undefined) endpoint ??= route.findOnly(indexOf, plan.instanceIndex, fits);
  if (plan.prefers !== null) fits = preferred(route, plan.prefers, fits, tried);
  if (hash !== null) endpoint ??= pickByHash(route, hash, measured ?? requestsWaiting, isTunnel, tried, fits);
  if (endpoint === null && isFirst && settings.preferZone && hasNear(route)) {
    endpoint = choose(proxy, route, load, tried, nearAndWell(fits));
  }
  endpoint ??= choose(proxy, route, load, tried, fits);
  if (endpoint !== null && (byLoad || (hash !== null && hash.balance > 0))) loads.backends.add(endpoint.backend);
  return endpoint;
}

type Choice = typeof pickWarm;

const chooseAny: Choice = (_proxy, route, load, tried, fits) => route.pick(load, tried, clock.now, fits);
const chooseWarmFirst: Choice = (...choice) => pickWarm(...choice) ?? chooseAny(...choice);

function isWebSocket({ request: { upgrade } }: UpstreamPlan): boolean {
  return upgrade !== null && WEBSOCKET.test(upgrade);
}

function webSocketsOn(route: Route, webSockets: SharedWebSockets): Load {
  return (endpoint) => webSockets.of(route, endpoint);
}

/** Checks can be wrong, so a request with nowhere else to go is sent to an endpoint that fails them. */
function notDown({ route, fits, pin }: UpstreamPlan, down: ReadonlySet<string> | undefined): EndpointFilter {
  if (down === undefined) return fits;
  const isUp = (endpoint: Endpoint): boolean => !down.has(endpoint.backend.address) && (fits?.(endpoint) ?? true);
  return !pin?.isBinding && route.endpoints.some(isUp) ? isUp : fits;
}

function preferred(
  route: Route,
  prefers: NonNullable<EndpointFilter>,
  fits: EndpointFilter,
  tried: readonly Backend[],
): EndpointFilter {
  const both = (endpoint: Endpoint): boolean => prefers(endpoint) && (fits?.(endpoint) ?? true);
  return route.endpoints.some((endpoint) => both(endpoint) && !tried.includes(endpoint.backend)) ? both : fits;
}

function withRoom(fits: EndpointFilter, limit: number): EndpointFilter {
  return (endpoint) =>
    endpoint.backend.waiting + endpoint.backend.waitingLongElsewhere < limit && (fits?.(endpoint) ?? true);
}

const nearnessOf = ({ spec }: Endpoint): string | undefined => (spec.isNear ? "near" : undefined);

function hasNear(route: Route): boolean {
  return route.find(nearnessOf, "near") !== null;
}

function nearAndWell(fits: EndpointFilter): EndpointFilter {
  return (endpoint) =>
    endpoint.spec.isNear === true && endpoint.backend.restsUntil <= clock.now && (fits?.(endpoint) ?? true);
}

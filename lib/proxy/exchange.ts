import { NO_FIELDS, type FieldLines } from "../protocols/http/fields.js";
import { hasContent, type RequestHead, type ResponseHead } from "../protocols/http/message.js";
import { isHeadRequest } from "../protocols/http1/request-parser.js";
import type { Applicant } from "./limits/limiter.js";
import type { Party, Phase, RequestRecord } from "../observe/request-record.js";
import type { Backend } from "../routing/backend.js";
import type { Route } from "../routing/route.js";
import { clock } from "../base/clock.js";
import { UNWATCHED, type Timed } from "../base/deadlines.js";
import type { Link, TunnelSide } from "../transport/transport.js";
import { findRoute, isProbe, setCourse } from "./admission.js";
import { Attempts } from "./attempts.js";
import type { Client } from "./client.js";
import { RouteServiceHop } from "./upstream-plan.js";
import { CLIENT_GONE, FAILURES, Refusal, type Failure } from "./failures.js";
import { GzipBody, type GzipReceiver } from "./gzip-body.js";
import { planGzip } from "./gzip-rules.js";
import { finishResponseLines, interimLines, requestLines, responseLines, unsentLines } from "./header-rules.js";
import { HeldBody } from "./held-body.js";
import { redirectToHttps } from "./https-redirect.js";
import { errorResponse, healthResponse, type OwnResponse } from "./own-response.js";
import { nextRequestId } from "./request-id.js";
import { expectedUntil, isRefusal, noteRefusal } from "./restarts.js";
import { FOR_ANOTHER_ROUTE, isBackFromService } from "./route-service.js";
import type { Downstream, OutgoingHead, PendingUpstream, Proxy, Upstream } from "./sides.js";
import { agreedProtocol, labelTunnel } from "./switching.js";
import { Trace } from "./tracing.js";
import { type Guest, QueuedRequest } from "./request-queue.js";

/** A status line and a field for framing. */
const USUAL_HEAD_OVERHEAD = 40;
/** Details for the log, where a timeout ends a request with a cause that has other grounds too. */
const HALF_CLOSED = "timeouts.half_closed";
const NEXT_ENDPOINT = "timeouts.next_endpoint";

const enum State {
  Routing,
  /** In the waiting room, until the route has an endpoint that listens. */
  Parked,
  Connecting,
  /** The request is on its way, or gone, and there is no response yet. */
  Waiting,
  Responding,
  /** The response is whole, and the backend still reads the request. */
  Uploading,
  Over,
}

const enum Body {
  /** The client holds its body back until it is told to go on. */
  Expected,
  Flowing,
  /** The backend is not taking it, or is not there yet. */
  Paused,
  Ended,
}

/** One request and its response, between any front and any upstream. */
export class Exchange implements Guest, Timed, RequestRecord, GzipReceiver, Applicant {
  readonly requestId: string;
  readonly trace: Trace | null;
  status = 0;
  bytesIn = 0;
  bytesOut = 0;
  headBytesOut = 0;
  routerError = "";
  sentLines: FieldLines = "";
  route: Route | null = null;
  attempts: Attempts | null = null;
  clientSeat: string | null = null;
  routeSeat: string | null = null;
  deadline = Infinity;
  watchSlot = UNWATCHED;

  private state = State.Routing;
  private requestBody: Body;
  private pending: PendingUpstream | null = null;
  private upstream: Upstream | null = null;
  /** All of the request's body so far, or null once some has been let go. */
  private heldBody: HeldBody | null;
  private trailers: FieldLines = "";
  private gzip: GzipBody | null = null;
  private stay: QueuedRequest | null = null;
  private isResponsePaused = false;
  clientClosedAt = -1;

  constructor(
    private readonly proxy: Proxy,
    private readonly front: Downstream,
    readonly client: Client,
    readonly request: RequestHead,
    readonly startedAt: number,
  ) {
    const { tracing } = proxy.settings;
    const freshId = nextRequestId();
    this.trace = tracing.b3 || tracing.w3c ? new Trace(request.fields, tracing, freshId) : null;
    this.requestId = this.trace?.requestId ?? freshId;
    this.requestBody = !hasContent(request) ? Body.Ended : request.expectsContinue ? Body.Expected : Body.Flowing;
    this.heldBody = hasContent(request) ? new HeldBody() : null;
  }

  /** `lib/processes/worker/dry-run.ts` takes the same steps for `explain`. */
  start(): void {
    const { proxy, request, client } = this;
    const { probe, httpsRedirectPort } = proxy.settings;
    if (isProbe(request, probe)) return this.reply(healthResponse(proxy.isHealthy), "probe");
    const route = findRoute(proxy, request, client);
    if (!(route instanceof Refusal)) this.route = route;
    const excess = proxy.limiter.isOn ? proxy.limiter.admitClient(this) : null;
    if (excess !== null) return this.fail(excess.failure, "", excess.retryAfter);
    if (route instanceof Refusal) return this.fail(route.failure, route.detail);
    const redirect = redirectToHttps(request, client, httpsRedirectPort);
    if (redirect !== null) return this.reply(redirect, "redirected");
    this.setOut(route);
  }

  /** A request that has waited comes here again. */
  private setOut(route: Route): void {
    const { proxy, request, client } = this;
    const course = setCourse(proxy, route, request, client);
    if (course instanceof Refusal) return this.waitOrFail(route, course);
    // What comes back from a route service was counted on its way there, and has not passed another route's.
    if (course.leg === RouteServiceHop.FromService) {
      if (this.stay !== null && this.stay.firstRoute !== route.key)
        return this.fail("bad_signature", FOR_ANOTHER_ROUTE);
    } else if (this.isCrowdedOut(route)) return;
    const attempts = Attempts.begin(proxy, course, client.privateConnections?.endpointOn(course.route));
    if (typeof attempts === "string") return this.fail(attempts);
    this.attempts = attempts;
    if (this.stay !== null) {
      attempts.firstAt = this.stay.since;
      if (!this.hasRoomFor(0)) return this.fail("body_too_large");
    }
    proxy.deadlines.watch(this);
    this.attempt(attempts, true);
  }

  /** Counts the request towards its route's limits, or refuses it. After a wait, only if the route is another. */
  private isCrowdedOut({ key }: Route): boolean {
    const { limiter } = this.proxy;
    if (!limiter.isOn || this.stay?.admittedTo === key) return false;
    if (this.stay !== null) this.stay.admittedTo = key;
    const refusal = limiter.admitToRoute(this, key);
    if (refusal !== null) this.fail(refusal.failure, "", refusal.retryAfter);
    return refusal !== null;
  }

  private attempt(attempts: Attempts, mayBePooled: boolean): void {
    this.state = State.Connecting;
    attempts.startWaiting();
    const upstream = this.proxy.upstreams.open(attempts.endpoint, this, mayBePooled);
    if (upstream.isReady) return this.onUpstreamReady(upstream);
    this.pending = upstream;
    this.deadline = attempts.mustConnectBy;
  }

  // While the app restarts

  private waitOrFail(route: Route, { failure, detail }: Refusal): void {
    if (failure !== "no_endpoints") return this.fail(failure, detail);
    if (this.proxy.table.isAwaited(route)) {
      const wasCounted = isBackFromService(this.proxy, route, this.request.fields);
      if ((!wasCounted && this.isCrowdedOut(route)) || this.park(route, null)) return;
    }
    this.fail(failure, this.stay?.isCounted ? NEXT_ENDPOINT : detail);
  }

  private beginStay({ key }: Route): QueuedRequest {
    return (this.stay ??= new QueuedRequest(this, key, clock.now + this.proxy.settings.timeouts.nextEndpoint));
  }

  /** Returns whether the request has time left to wait, and a place. */
  private park(route: Route, refuser: Backend | null, until = Infinity): boolean {
    const stay = this.beginStay(route);
    const deadline = Math.min(stay.limitFor(refuser), until);
    if (deadline <= clock.now || !this.proxy.requestQueue.enter(stay, route, refuser)) return false;
    this.releaseUpstream();
    this.state = State.Parked;
    this.deadline = deadline;
    this.proxy.deadlines.watch(this);
    if (this.heldBody?.isTooLong === false) this.onUpstreamDrained();
    return true;
  }

  /** For a request that no attempt is left for, and that the last one did not send. Returns whether it goes on. */
  private outlasts(attempts: Attempts, isRefused: boolean, wait: number): boolean {
    const { course, endpoint } = attempts;
    if (course.leg === RouteServiceHop.ToService) return false;
    // The route lost its last endpoint during the attempt.
    if (course.route.endpoints.length === 0 && clock.now < this.beginStay(course.route).until) {
      this.releaseUpstream();
      this.onCalled();
      return true;
    }
    return isRefused && this.park(course.route, endpoint.backend, expectedUntil(attempts, wait));
  }

  onCalled(): void {
    const route = findRoute(this.proxy, this.request, this.client);
    if (!(route instanceof Refusal)) return this.setOut((this.route = route));
    if (route.failure === "unknown_route") this.fail("no_endpoints", NEXT_ENDPOINT);
    else this.fail(route.failure, route.detail);
  }

  private onWaitOver(stay: QueuedRequest): void {
    this.proxy.requestQueue.leave(stay);
    this.onCalled();
  }

  // From the front

  /** Only for a request that has content, as is `onRequestEnd`. */
  onRequestBody(bytes: Buffer, start: number, end: number): void {
    if (!this.hasRoomFor(end - start)) return this.fail("body_too_large");
    this.bytesIn += end - start;
    this.heldBody?.add(bytes, start, end);
    // One that is parked reads on while it can, or it would not see its client leave.
    const isHeldUp = this.state === State.Connecting || (this.state === State.Parked && this.heldBody?.isTooLong);
    if (isHeldUp) return this.onUpstreamBlocked();
    if (this.heldBody?.isTooLong) this.heldBody = null;
    this.upstream?.sendBody(bytes, start, end);
    if (this.requestBody === Body.Expected) this.requestBody = Body.Flowing;
    this.touch();
  }

  onRequestEnd(trailers: FieldLines): void {
    if (this.requestBody === Body.Paused) this.front.resume();
    this.requestBody = Body.Ended;
    this.trailers = trailers;
    if (this.state === State.Connecting) return;
    this.upstream?.sendEnd(trailers);
    if (this.state === State.Uploading) this.complete();
    else this.touch();
  }

  beginRequestRelay(count: number): Link | null {
    return this.heldBody === null && this.hasRoomFor(count) ? (this.upstream?.beginRelay(count) ?? null) : null;
  }

  private hasRoomFor(count: number): boolean {
    const bodyLimit = this.attempts?.course.bodyLimit ?? 0;
    return bodyLimit === 0 || this.bytesIn + count <= bodyLimit;
  }

  onRequestRelayed(moved: number): void {
    this.bytesIn += moved;
    this.upstream?.endRelay(moved);
    this.touch();
  }

  /** The front finds out whether the client has left, until the response begins. From then on only time can tell. */
  onClientHalfClosed(): void {
    this.clientClosedAt = clock.now;
    this.touch();
  }

  onFrontBlocked(): void {
    this.isResponsePaused = true;
    this.upstream?.pause();
    this.touch();
  }

  onFrontDrained(): void {
    this.isResponsePaused = false;
    if (!this.gzip?.isFull) this.upstream?.resume();
    this.touch();
  }

  // From the upstream

  onUpstreamReady(upstream: Upstream): void {
    const attempts = this.attempts as Attempts;
    attempts.onConnected(upstream);
    this.state = State.Waiting;
    this.pending = null;
    this.upstream = upstream;
    this.sentLines = requestLines(this, attempts, this.proxy.settings);
    upstream.sendHead(attempts.course.request, this.sentLines);
    this.heldBody?.sendTo(upstream);
    if (!upstream.mayRefuse || this.heldBody?.isTooLong) this.heldBody = null;
    if (this.requestBody === Body.Ended) upstream.sendEnd(this.trailers);
    if (this.isResponsePaused) upstream.pause();
    this.onUpstreamDrained();
  }

  onUpstreamBlocked(): void {
    if (this.requestBody === Body.Ended || this.requestBody === Body.Paused) return;
    this.requestBody = Body.Paused;
    this.front.pause();
    this.touch();
  }

  onUpstreamDrained(): void {
    if (this.requestBody === Body.Paused) {
      this.requestBody = Body.Flowing;
      this.front.resume();
    }
    this.touch();
  }

  onInterim(response: ResponseHead): void {
    if (response.status === 100 && this.requestBody === Body.Expected) this.requestBody = Body.Flowing;
    this.front.sendInterim(response.status, response.reason, interimLines(response));
    this.touch();
  }

  onResponseHead(response: ResponseHead): void {
    const { settings } = this.proxy;
    const { responseFields } = settings.limits;
    if (responseFields > 0 && response.fields.count() > responseFields) {
      return this.fail("too_many_response_fields");
    }
    this.attempts?.onAnswered();
    this.state = State.Responding;
    this.heldBody = null;
    this.status = response.status;
    const abandons =
      this.requestBody === Body.Expected || (this.requestBody !== Body.Ended && !this.upstream?.wantsRest);
    const lines = responseLines(this, response, settings);
    if (settings.gzip.enabled) this.sendHeadForGzip(response, lines, abandons);
    else this.sendHead(response, lines, abandons);
    this.touch();
  }

  onResponseBody(bytes: Buffer, start: number, end: number): void {
    if (this.gzip === null) this.sendBody(bytes, start, end);
    else if (!this.gzip.write(bytes, start, end)) this.upstream?.pause();
    this.touch();
  }

  beginResponseRelay(count: number): Link | null {
    return this.gzip === null ? this.front.beginRelay(count) : null;
  }

  onResponseRelayed(moved: number): void {
    this.bytesOut += moved;
    this.front.endRelay(moved);
    this.touch();
  }

  onResponseEnd(trailers: FieldLines): void {
    if (this.gzip === null) return this.sendEnd(trailers);
    this.releaseUpstream();
    this.gzip.end(() => this.sendEnd(trailers));
  }

  /** `takeLink` gives the backend's connection away. */
  onSwitchingProtocols(response: ResponseHead, takeLink: () => TunnelSide): void {
    const protocol = agreedProtocol(this.request, response);
    if (protocol === null) return this.fail("bad_response", "switched to a protocol that was not offered");
    const lines = responseLines(this, response, this.proxy.settings);
    if (this.front.canSwitch?.(lines) === false) return this.fail("bad_response", "did not answer the handshake's key");
    this.status = response.status;
    this.attempts?.onAnswered();
    this.proxy.counters.count(this, "upgraded");
    if (this.status >= this.proxy.feed.leastStatus) this.tell("backend", "response", "upgraded", "");
    const label = labelTunnel(this.proxy, this, this.attempts as Attempts, protocol);
    const backend = takeLink();
    this.upstream = null;
    this.stop();
    this.front.switchProtocols(protocol, lines, backend, label);
  }

  onUpstreamFailure(failure: Failure, detail = ""): void {
    const attempts = this.attempts as Attempts;
    const { backend } = attempts.endpoint;
    const hasWholeBody = this.heldBody !== null || !hasContent(this.request);
    const retry = attempts.advance(failure, this.upstream, hasWholeBody, () => {
      const { endedBy } = FAILURES[failure];
      this.proxy.feed.note("attempt", this, { endedBy, phase: this.phase, cause: failure, detail });
    });
    const wait = this.proxy.settings.timeouts.nextEndpoint;
    if (wait > 0 && this.state === State.Connecting) {
      const isRefused = isRefusal(failure, detail);
      if (isRefused) noteRefusal(backend, wait);
      if (retry === null && hasWholeBody && this.outlasts(attempts, isRefused, wait)) return;
    }
    if (retry === null || this.state > State.Waiting) return this.fail(failure, detail);
    this.releaseUpstream();
    this.attempt(attempts, retry !== "same");
  }

  // To the front

  private sendHead(head: OutgoingHead, lines: FieldLines, abandonsRequest: boolean): void {
    this.headBytesOut = lines.length + USUAL_HEAD_OVERHEAD;
    this.front.sendHead(head, lines, abandonsRequest);
  }

  private sendHeadForGzip(response: ResponseHead, lines: FieldLines, abandons: boolean): void {
    const { gzip } = this.proxy.settings;
    const mayCompress = this.requestBody === Body.Ended && GzipBody.isAvailable;
    const plan = planGzip(this.request, response, lines, gzip, mayCompress);
    if (plan.compresses) this.gzip = new GzipBody(gzip.level, this);
    this.sendHead(plan.head, plan.lines, abandons);
  }

  onCompressed(bytes: Buffer): void {
    this.sendBody(bytes, 0, bytes.length);
  }

  onCompressorDrained(): void {
    if (!this.isResponsePaused) this.upstream?.resume();
    this.touch();
  }

  private sendBody(bytes: Buffer, start: number, end: number): void {
    this.bytesOut += end - start;
    this.front.sendBody(bytes, start, end);
  }

  private sendEnd(trailers: FieldLines): void {
    this.front.sendEnd(trailers);
    const isUploading = this.requestBody === Body.Flowing || this.requestBody === Body.Paused;
    if (isUploading && this.upstream?.wantsRest) this.state = State.Uploading;
    else this.complete();
  }

  // Time

  /** What it would mean if nothing happened from now on. */
  private get silenceMeans(): "client_closed" | "body_timeout" | "response_timeout" {
    if (this.clientClosedAt >= 0 && this.state >= State.Responding) return "client_closed";
    return this.requestBody === Body.Flowing && !this.request.isConversation ? "body_timeout" : "response_timeout";
  }

  private get patience(): number {
    const { timeouts } = this.attempts?.course ?? this.proxy.settings;
    const failure = this.silenceMeans;
    if (failure === "response_timeout") return timeouts.response;
    return failure === "body_timeout" ? timeouts.client : timeouts.halfClosed;
  }

  private touch(): void {
    if (this.state <= State.Connecting) return;
    // While the client is not reading, the backend is silent because it was told to be. The transport times the client.
    this.waitFor(this.isResponsePaused ? Infinity : this.patience);
  }

  private waitFor(time: number): void {
    this.deadline = Math.min(clock.now + time, this.attempts?.endsAt ?? Infinity);
  }

  onDeadline(): void {
    if (this.state === State.Parked) return this.onWaitOver(this.stay as QueuedRequest);
    if (this.state === State.Connecting) return this.onUpstreamFailure("connect_timeout");
    if (clock.now >= (this.attempts as Attempts).endsAt) return this.fail("attempt_timeout");
    // A relay moves bytes without a word, so ask.
    const silences = [this.front, this.upstream].map((side) => side?.relayProgress()?.silence ?? Infinity);
    const left = this.patience - Math.min(...silences);
    if (left > 0) this.waitFor(left);
    else this.fail(this.silenceMeans, this.silenceMeans === "client_closed" ? HALF_CLOSED : "");
  }

  onException(error: unknown): void {
    this.proxy.reportException(error);
    this.fail("internal_error");
  }

  // The end

  /** The first cause wins. Once a response has begun, the only answer left is to cut it off. */
  fail(failure: Failure, detail = "", retryAfter = 0): void {
    const { state, phase } = this;
    if (state === State.Over) return;
    const { status, endedBy } = FAILURES[failure];
    this.countUnfinishedRelays();
    this.stop();
    if (state < State.Responding) this.status = status;
    const isAnswered = state < State.Responding && status !== CLIENT_GONE;
    const circumstances = { host: this.request.host, requestId: this.requestId, detail, retryAfter };
    if (isAnswered) this.answer(errorResponse(failure, circumstances, this.proxy.settings));
    this.log(endedBy, phase, failure, detail);
    this.tell(endedBy, phase, failure, detail);
    if (isAnswered || state === State.Uploading) this.front.finish();
    else this.front.abort();
  }

  private reply(response: OwnResponse, cause: "probe" | "redirected"): void {
    this.stop();
    this.answer(response);
    this.log("router", "request", cause, "");
    if (cause !== "probe" && this.status >= this.proxy.feed.leastStatus) this.tell("router", "request", cause, "");
    this.front.finish();
  }

  private answer({ status, reason, lines, body, code = "" }: OwnResponse): void {
    const hasBody = !isHeadRequest(this.request);
    const head = { status, reason, bodyLength: body.length, hasBody, mayHaveTrailers: false };
    this.status = status;
    this.routerError = code;
    this.sendHead(
      head,
      finishResponseLines(lines, this, NO_FIELDS, this.proxy.settings),
      this.requestBody !== Body.Ended,
    );
    if (hasBody) this.sendBody(body, 0, body.length);
    this.front.sendEnd("");
  }

  private complete(): void {
    if (this.requestBody !== Body.Ended) this.countUnfinishedRelays();
    this.stop();
    this.log("backend", "response", "complete", "");
    if (this.status >= this.proxy.feed.leastStatus) this.tell("backend", "response", "complete", "");
    this.front.finish();
  }

  private stop(): void {
    this.state = State.Over;
    this.proxy.deadlines.forget(this);
    this.attempts?.stopWaiting();
    if (this.clientSeat !== null || this.routeSeat !== null) this.proxy.limiter.release(this);
    this.gzip?.close();
    if (this.stay !== null) this.proxy.requestQueue.leave(this.stay);
    this.releaseUpstream();
  }

  private releaseUpstream(): void {
    this.pending?.release();
    this.upstream?.release();
    this.pending = this.upstream = null;
  }

  private countUnfinishedRelays(): void {
    this.bytesIn += this.front.relayProgress()?.moved ?? 0;
    this.bytesOut += this.upstream?.relayProgress()?.moved ?? 0;
  }

  private get phase(): Phase {
    if (this.state === State.Connecting || this.state === State.Parked) return "connect";
    if (this.state === State.Responding) return "response";
    return this.state === State.Waiting && this.requestBody === Body.Ended ? "wait" : "request";
  }

  private tell(endedBy: Party, phase: Phase, cause: string, detail: string): void {
    this.proxy.feed.note("request", this, { endedBy, phase, cause, detail });
  }

  private log(endedBy: Party, phase: Phase, cause: string, detail: string): void {
    if (cause !== "probe") this.proxy.counters.count(this, cause);
    const { accessLog } = this.proxy;
    if (accessLog === null) return;
    this.sentLines ||= unsentLines(this);
    accessLog.recordRequest(this, { endedBy, phase, cause, detail });
  }
}

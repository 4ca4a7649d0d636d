// Which fields pass the router, and which it adds. Framing and `Connection` are each protocol's own affair.
import { timingSafeEqual } from "node:crypto";
import type { ProxySettings } from "../config/settings.js";
import { findValue, withoutLookalikes, withoutNames, type FieldLines, type Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import type { RequestHead, ResponseHead } from "../protocols/http/message.js";
import type { Endpoint } from "../routing/backend.js";
import type { FieldEdits } from "../routing/changes.js";
import type { Route } from "../routing/route.js";
import { clock } from "../base/clock.js";
import { originOf } from "./access.js";
import type { Attempts } from "./attempts.js";
import { forwardingLines, type Client } from "./client.js";
import { RouteServiceHop } from "./upstream-plan.js";
import { edit, hasEdits } from "./field-edits.js";
import { hopsLine } from "./loops.js";
import { pinLabel, pinLifetime, pinLine } from "./sticky.js";
import type { Trace } from "./tracing.js";

/** What the rules go by. */
export interface Passage {
  readonly request: RequestHead;
  readonly client: Client;
  readonly requestId: string;
  readonly startedAt: number;
  readonly trace: Trace | null;
  readonly route: Route | null;
  readonly attempts: Attempts | null;
}

const REWRITTEN_IN_REQUESTS =
  Field.Host |
  Field.Framing |
  Field.HopByHop |
  Field.ForwardedFor |
  Field.ForwardedProto |
  Field.RequestId |
  Field.RequestStart |
  Field.Instance |
  Field.AppInstance |
  Field.Hops |
  Field.Lookalike;
const REMOVED_FROM_RESPONSES = Field.Framing | Field.HopByHop | Field.ProxySignature;

export function requestLines(passage: Passage, { course, endpoint }: Attempts, settings: ProxySettings): FieldLines {
  const { client, requestId, startedAt, trace } = passage;
  const { request, leg } = course;
  const { fields } = request;
  const certificateRule = clientCertRule(client, settings);
  let removed = REWRITTEN_IN_REQUESTS;
  if (!client.isTrusted) removed |= Field.Forwarding;
  if (certificateRule !== "keep") removed |= Field.ClientCert;
  // HTTP/1.0 cannot be sent the 100 that the backend would answer with (RFC 9110 §10.1.1).
  if (fields.has(Field.Expect) && request.protocol === "HTTP/1.0") removed |= Field.Expect;
  let passed = endToEnd(request, removed, settings.keepHeaders);
  if (course.droppedNames.length > 0) passed = withoutLookalikes(passed, course.droppedNames);
  if (trace !== null) passed = trace.applyTo(passed);

  const start = fields.get(Field.RequestStart);
  let lines =
    passed +
    course.addedLines +
    (client.isTrusted || leg === RouteServiceHop.FromService
      ? toldForwardingLines(request, leg, client)
      : client.forwardingLines) +
    (certificateRule === "set" ? `X-Forwarded-Client-Cert: ${client.certificate}\r\n` : "") +
    (course.outside ? "" : (endpoint.identityLines ??= identityLines(endpoint))) +
    (start ? `X-Request-Start: ${start}\r\n` : requestStartLine(startedAt)) +
    requestIdLine(requestId);
  const unedited = lines;
  if (hasEdits(settings.requestHeaders)) lines = applyEdits(lines, settings.requestHeaders, passage, settings);
  const edits = leg === RouteServiceHop.ToService ? undefined : course.route.options.rules?.requestHeaders;
  if (edits) lines = applyEdits(lines, edits, passage, settings);
  // Without its id, a request that came back would look new.
  const isCounted =
    fields.has(Field.RequestId | Field.Hops) || (lines !== unedited && findValue(lines, "x-vcap-request-id") === null);
  return isCounted ? lines + hopsLine(fields) : lines;
}

/** For the log of a request that reached no backend: its fields, with the trace and the forwarding that it would have had. */
export function unsentLines({ request, client, trace }: Passage): FieldLines {
  const lines = request.fields.without(client.isTrusted ? Field.ForwardedFor | Field.ForwardedProto : Field.Forwarding);
  return (trace?.applyTo(lines) ?? lines) + toldForwardingLines(request, RouteServiceHop.Direct, client);
}

export function responseLines(passage: Passage, response: ResponseHead, settings: ProxySettings): FieldLines {
  const lines = interimLines(response) + stickyLine(passage, response.fields, settings);
  return finishResponseLines(lines, passage, response.fields, settings);
}

export function interimLines(response: ResponseHead): FieldLines {
  return endToEnd(response, REMOVED_FROM_RESPONSES);
}

/** For a backend's response and the router's own alike. What it adds gives way to a field among `present`. */
export function finishResponseLines(
  lines: FieldLines,
  passage: Passage,
  present: Fields,
  settings: ProxySettings,
): FieldLines {
  const { request, client, requestId, route } = passage;
  const { hsts, responseHeaders, tracing } = settings;
  if (!present.has(Field.RequestId)) lines += requestIdLine(requestId);
  if (!present.has(Field.Date)) lines += dateLine(clock.now);
  // Over plain HTTP it must not be sent (RFC 6797 §7.2).
  if (hsts !== null && !present.has(Field.StrictTransportSecurity) && client.isSecure(request)) {
    lines += `Strict-Transport-Security: ${hsts}\r\n`;
  }
  if (tracing.key !== null) lines = withTraceLines(lines, passage, tracing.key, settings.localAddress);
  if (hasEdits(responseHeaders)) lines = applyEdits(lines, responseHeaders, passage, settings);
  const edits = route?.options.rules?.responseHeaders;
  return edits ? applyEdits(lines, edits, passage, settings) : lines;
}

function stickyLine({ request, attempts }: Passage, response: Fields, { sticky }: ProxySettings): FieldLines {
  const instanceId = attempts ? pinLabel(sticky)(attempts.endpoint) : undefined;
  if (!attempts || instanceId === undefined || attempts.course.leg === RouteServiceHop.ToService) return "";
  const { pin, route } = attempts.course;
  const lifetime = pinLifetime(response, pin !== null && pin.instanceId !== instanceId, sticky);
  return lifetime ? pinLine(instanceId, route.prefixOf(request.target), lifetime, sticky) : "";
}

function withTraceLines(lines: FieldLines, passage: Passage, key: string, router: string | null): FieldLines {
  const [offered, wanted] = [
    Buffer.from(passage.request.fields.named("x-vcap-trace") ?? "", "latin1"),
    Buffer.from(key),
  ];
  const backend = passage.attempts?.endpoint.backend.address;
  if (backend === undefined || offered.length !== wanted.length || !timingSafeEqual(offered, wanted)) return lines;
  const others = withoutNames(lines, ["x-vcap-router", "x-vcap-backend", "x-cf-routeendpoint"]);
  return `${others}X-Vcap-Router: ${router}\r\nX-Vcap-Backend: ${backend}\r\nX-Cf-RouteEndpoint: ${backend}\r\n`;
}

function applyEdits(lines: FieldLines, edits: FieldEdits, passage: Passage, settings: ProxySettings): FieldLines {
  const { request, client, requestId } = passage;
  return edit(lines, edits, (placeholder) => {
    if (placeholder === "client") return originOf(request, client, settings) ?? client.address;
    if (placeholder === "brace") return "{";
    if (placeholder === "scheme") return client.isSecure(request) ? "https" : "http";
    return placeholder === "host" ? request.host : placeholder === "request_id" ? requestId : undefined;
  });
}

function clientCertRule(client: Client, { forwardedClientCert: mode }: ProxySettings): "keep" | "remove" | "set" {
  if (mode === "always_forward" || (mode === "auto" && client.isTrusted)) return "keep";
  if (client.certificate === null) return "remove";
  return mode === "forward" ? "keep" : "set";
}

function endToEnd({ fields, hopByHop }: RequestHead | ResponseHead, removed: Field, kept?: string[]): FieldLines {
  const lines = fields.without(removed);
  return hopByHop.length === 0
    ? lines
    : withoutNames(
        lines,
        hopByHop.filter((name) => !kept?.includes(name)),
      );
}

/** A route service hands back the scheme that it was told, since the client's is the one that the app cares about. */
function toldForwardingLines(request: RequestHead, leg: RouteServiceHop, client: Client): FieldLines {
  const earlier = client.isTrusted ? request.fields.get(Field.ForwardedFor) : null;
  const chain = earlier ? `${earlier}, ${client.address}` : client.address;
  const handedBack = leg === RouteServiceHop.FromService ? request.fields.get(Field.ForwardedProto) : null;
  return forwardingLines(chain, handedBack || client.schemeOf(request));
}

// Text that is kept for many heads is made with `join`, whose result is flat and so is copied in one go.

function identityLines({ spec, backend }: Endpoint): FieldLines {
  return [
    spec.app ? `X-CF-ApplicationID: ${spec.app}\r\n` : "",
    spec.instanceIndex ? `X-CF-InstanceIndex: ${spec.instanceIndex}\r\n` : "",
    `X-CF-InstanceID: ${spec.instanceId || backend.address}`,
    "\r\n",
  ].join("");
}

function requestIdLine(requestId: string): FieldLines {
  return `X-Vcap-Request-Id: ${requestId}\r\n`;
}

/** A line that depends on the time, made once for each `step` milliseconds. */
function timedLine(name: string, step: number, format: (time: number) => string): (at: number) => FieldLines {
  const latest = { steps: 0.5, line: "" };
  return (at) => {
    const steps = Math.floor(clock.wallAt(at) / step);
    if (steps !== latest.steps) {
      latest.steps = steps;
      latest.line = [name, ": ", format(steps * step), "\r\n"].join("");
    }
    return latest.line;
  };
}

const requestStartLine = timedLine("X-Request-Start", 1, String);
const dateLine = timedLine("Date", 1000, (time) => new Date(time).toUTCString());

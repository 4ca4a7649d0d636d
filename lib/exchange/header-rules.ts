// Which fields pass the router, and which it adds. Framing and `Connection` are each protocol's own affair.
import type { ProxySettings } from "../config/settings.js";
import { withoutNames, type FieldLines, type Fields } from "../http1/fields.js";
import { Field } from "../http1/known-fields.js";
import type { RequestHead, ResponseHead } from "../http1/message.js";
import type { Endpoint } from "../routing/backend.js";
import { clock } from "../transport/clock.js";
import { forwardingLines, type Client } from "./client.js";

/** What the rules go by. */
export interface Passage {
  readonly request: RequestHead;
  readonly client: Client;
  readonly requestId: string;
  readonly startedAt: number;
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
  Field.Lookalike;
const REMOVED_FROM_RESPONSES = Field.Framing | Field.HopByHop | Field.ProxySignature;

export function requestLines(passage: Passage, endpoint: Endpoint, settings: ProxySettings): FieldLines {
  const { request, client, requestId, startedAt } = passage;
  const { fields } = request;
  const certificateRule = clientCertRule(client, settings);
  let removed = REWRITTEN_IN_REQUESTS;
  if (!client.isTrusted) removed |= Field.Forwarding;
  if (certificateRule !== "keep") removed |= Field.ClientCert;
  // HTTP/1.0 cannot be sent the 100 that the backend would answer with (RFC 9110 §10.1.1).
  if (fields.has(Field.Expect) && request.protocol === "HTTP/1.0") removed |= Field.Expect;
  const start = fields.get(Field.RequestStart);
  return (
    endToEnd(request, removed) +
    (client.isTrusted ? trustedForwardingLines(request, client) : client.forwardingLines) +
    (certificateRule === "set" ? `X-Forwarded-Client-Cert: ${client.certificate}\r\n` : "") +
    (endpoint.identityLines ??= identityLines(endpoint)) +
    (start ? `X-Request-Start: ${start}\r\n` : requestStartLine(startedAt)) +
    requestIdLine(requestId)
  );
}

export function responseLines(passage: Passage, response: ResponseHead, settings: ProxySettings): FieldLines {
  return interimLines(response) + addedToResponses(passage, response.fields, settings);
}

export function interimLines(response: ResponseHead): FieldLines {
  return endToEnd(response, REMOVED_FROM_RESPONSES);
}

/** Each of these gives way to one among `present`. */
export function addedToResponses(
  { request, client, requestId }: Passage,
  present: Fields,
  { hsts }: ProxySettings,
): FieldLines {
  let lines = present.has(Field.RequestId) ? "" : requestIdLine(requestId);
  if (!present.has(Field.Date)) lines += dateLine(clock.now);
  // Over plain HTTP it must not be sent (RFC 6797 §7.2).
  if (hsts === null || present.has(Field.StrictTransportSecurity) || !client.isSecure(request)) return lines;
  return `${lines}Strict-Transport-Security: ${hsts}\r\n`;
}

function clientCertRule(client: Client, { forwardedClientCert: mode }: ProxySettings): "keep" | "remove" | "set" {
  if (mode === "always_forward" || (mode === "auto" && client.isTrusted)) return "keep";
  if (client.certificate === null) return "remove";
  return mode === "forward" ? "keep" : "set";
}

function endToEnd({ fields, hopByHop }: RequestHead | ResponseHead, removed: Field): FieldLines {
  const lines = fields.without(removed);
  return hopByHop.length === 0 ? lines : withoutNames(lines, hopByHop);
}

function trustedForwardingLines(request: RequestHead, client: Client): FieldLines {
  const earlier = request.fields.get(Field.ForwardedFor);
  const chain = earlier ? `${earlier}, ${client.address}` : client.address;
  return forwardingLines(chain, client.schemeOf(request));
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

// Which fields pass the router, and which it adds. Framing and `Connection` are each protocol's own affair.
import { withoutNames, type FieldLines } from "../http1/fields.js";
import { Field } from "../http1/known-fields.js";
import type { RequestHead, ResponseHead } from "../http1/message.js";
import type { Endpoint } from "../routing/backend.js";
import { clock } from "../transport/clock.js";

/** The far end of a client connection. */
export class Client {
  /** What a backend is told of a client whose own word does not count. */
  readonly forwardingLines: FieldLines;

  constructor(
    readonly address: string,
    readonly port: number,
    readonly scheme: "http" | "https",
    readonly isTrusted: boolean,
  ) {
    this.forwardingLines = forwardingLines(address, scheme);
  }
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

export function requestLines(
  request: RequestHead,
  client: Client,
  endpoint: Endpoint,
  requestId: string,
  startedAt: number,
): FieldLines {
  const { fields } = request;
  let removed = REWRITTEN_IN_REQUESTS;
  if (!client.isTrusted) removed |= Field.Forwarding;
  // HTTP/1.0 cannot be sent the 100 that the backend would answer with (RFC 9110 §10.1.1).
  if (fields.has(Field.Expect) && request.protocol === "HTTP/1.0") removed |= Field.Expect;
  const start = fields.get(Field.RequestStart);
  return (
    endToEnd(request, removed) +
    (client.isTrusted ? trustedForwardingLines(request, client) : client.forwardingLines) +
    (endpoint.identityLines ??= identityLines(endpoint)) +
    (start ? `X-Request-Start: ${start}\r\n` : requestStartLine(startedAt)) +
    requestIdLine(requestId)
  );
}

export function responseLines(response: ResponseHead, requestId: string): FieldLines {
  let lines = interimLines(response);
  if (!response.fields.has(Field.Date)) lines += dateLine(clock.now);
  return response.fields.has(Field.RequestId) ? lines : lines + requestIdLine(requestId);
}

export function interimLines(response: ResponseHead): FieldLines {
  return endToEnd(response, REMOVED_FROM_RESPONSES);
}

/** For a response that the router makes itself. */
export function ownResponseLines(requestId: string): FieldLines {
  return dateLine(clock.now) + requestIdLine(requestId);
}

function endToEnd({ fields, hopByHop }: RequestHead | ResponseHead, removed: Field): FieldLines {
  const lines = fields.without(removed);
  return hopByHop.length === 0 ? lines : withoutNames(lines, hopByHop);
}

function trustedForwardingLines({ fields }: RequestHead, client: Client): FieldLines {
  const earlier = fields.get(Field.ForwardedFor);
  const chain = earlier ? `${earlier}, ${client.address}` : client.address;
  return forwardingLines(chain, fields.get(Field.ForwardedProto) || client.scheme);
}

// Text that is kept for many heads is made with `join`, whose result is flat and so is copied in one go.

function forwardingLines(chain: string, scheme: string): FieldLines {
  return ["X-Forwarded-For: ", chain, "\r\nX-Forwarded-Proto: ", scheme, "\r\n"].join("");
}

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

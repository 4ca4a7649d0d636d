// The fields of B3 (Zipkin) and of W3C Trace Context. The router records no span of its own.
import type { TracingSettings } from "../config/settings.js";
import type { FieldLines, Fields } from "../protocols/http/fields.js";
import { splitList } from "../protocols/http/grammar.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { nextRequestId } from "../proxy/request-id.js";

const B3 = /^((?!0+-)(?:[\da-f]{16}){1,2})-(?!0{16})[\da-f]{16}(?:-[01d])?(?:-[\da-f]{16})?$/;
const TRACEPARENT = /^(?!ff)([\da-f]{2})-(?!0{32})([\da-f]{32})-(?!0{16})[\da-f]{16}-([\da-f]{2})(-.*)?$/;
const MOST_STATES = 32;

interface Parent {
  traceId: string;
  flags: string;
}

export default (proxy: Proxy): Filter => ({
  isOn: () => proxy.settings.tracing.b3 || proxy.settings.tracing.w3c,

  onRequest(context, plan): undefined {
    const trace = new Trace(context.request.fields, proxy.settings.tracing, context.requestId);
    context.requestId = trace.requestId;
    plan.replaceFields(trace.replaced, trace.added);
  },
});

/** A request's place in a trace. */
export class Trace {
  /** The trace's id, as a UUID. */
  readonly requestId: string;
  /** The client's fields that are dropped, and those that take their place. */
  readonly replaced: string[] = [];
  added: FieldLines = "";

  /** `freshId` is a UUID, for a trace that starts here. */
  constructor(fields: Fields, { b3, w3c, w3cTenant }: TracingSettings, freshId: string) {
    const parent = w3c ? readTraceparent(fields) : null;
    const single = b3 ? (validB3(fields.named("b3")) ?? validB3(joinB3(fields))) : null;
    const b3Id = single?.split("-", 1)[0];
    const traceId = parent?.traceId ?? (b3Id?.length === 32 ? b3Id : freshId.replaceAll("-", ""));
    // The router reports no span, so a W3C trace that starts here hangs from the caller's B3 span, if there is one.
    const spanId = parent === null && single !== null ? single.split("-", 2)[1] : newSpanId();
    this.requestId = traceId.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");

    if (b3 && single === null) {
      this.replaced.push("x-b3-parentspanid");
      this.set("X-B3-TraceId", traceId);
      this.set("X-B3-SpanId", spanId);
    }
    if (b3) this.set("b3", single ?? [traceId, spanId, samplingOf(fields)].filter(Boolean).join("-"));
    if (w3c) {
      this.set("traceparent", `00-${traceId}-${spanId}-${parent?.flags ?? "01"}`);
      // A state means nothing without the parent that it came with.
      const earlier = parent ? (fields.named("tracestate") ?? "") : "";
      this.set("tracestate", stateWith(w3cTenant ? `${w3cTenant}@gorouter` : "gorouter", spanId, earlier));
    }
  }

  private set(name: string, value: string): void {
    this.replaced.push(name.toLowerCase());
    this.added += `${name}: ${value}\r\n`;
  }
}

function newSpanId(): string {
  const random = nextRequestId();
  return random.slice(0, 8) + random.slice(-8);
}

function validB3(text: string | null): string | null {
  return text !== null && B3.test(text) ? text : null;
}

/** The caller's decision to sample, or not, which may come with no ids. Empty if it made none. */
function samplingOf(fields: Fields): string {
  const single = fields.named("b3") ?? "";
  if (/^[01d]$/.test(single)) return single;
  if (fields.named("x-b3-flags") === "1") return "d";
  const sampled = fields.named("x-b3-sampled") ?? "";
  return /^(?:1|true)$/i.test(sampled) ? "1" : /^(?:0|false)$/i.test(sampled) ? "0" : "";
}

/** The single field that says what the separate ones do. */
function joinB3(fields: Fields): string | null {
  const traceId = fields.named("x-b3-traceid");
  if (traceId === null) return null;
  const sampling = samplingOf(fields);
  const parent = sampling && /^[\da-f]{16}$/.exec(fields.named("x-b3-parentspanid") ?? "")?.[0];
  return [traceId, fields.named("x-b3-spanid") ?? "none", sampling, parent].filter(Boolean).join("-");
}

function readTraceparent(fields: Fields): Parent | null {
  const match = TRACEPARENT.exec(fields.named("traceparent") ?? "");
  // Only a later version may have more parts.
  return match && !(match[1] === "00" && match[4]) ? { traceId: match[2], flags: match[3] } : null;
}

function stateWith(key: string, value: string, earlier: string): string {
  const others = splitList(earlier).filter((member) => member.includes("=") && !member.startsWith(`${key}=`));
  return [`${key}=${value}`, ...others.slice(0, MOST_STATES - 1)].join(",");
}

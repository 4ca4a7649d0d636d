// What the settings can add to a line, under gorouter's names.
import type { AccessLogSettings, ProxySettings } from "../../config/settings.js";
import { type AccessEntry, NEVER } from "../access-entry.js";

export type LogSettings = Pick<ProxySettings, "log" | "tracing">;
export type ExtraField = AccessLogSettings["fields"][number];

const B3_HEADERS = ["x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "b3"];
const W3C_HEADERS = ["traceparent", "tracestate"];

export function extraHeaders({ log, tracing }: LogSettings): { name: string; label: string }[] {
  const names = [...log.headers, ...(tracing.b3 ? B3_HEADERS : []), ...(tracing.w3c ? W3C_HEADERS : [])];
  const distinct = new Set(names.map((name) => name.toLowerCase()));
  return Array.from(distinct, (name) => ({ name, label: name.replaceAll("-", "_") }));
}

export function seconds(ms: number): string {
  return (ms / 1000).toFixed(6);
}

/** A number as text, or null if the request has none. */
export function measure(field: Exclude<ExtraField, "local_address">, entry: AccessEntry): string | null {
  const { attempts, firstTry, lastTry, connected, answered, end } = entry;
  const failed = answered === NEVER ? attempts : attempts - 1;
  switch (field) {
    case "backend_time":
      return answered === NEVER ? null : seconds(end - lastTry);
    case "dial_time":
      // A pooled connection is there at once.
      return connected > lastTry ? seconds(connected - lastTry) : null;
    case "failed_attempts":
      return String(failed);
    case "failed_attempts_time":
      return failed === 0 ? null : seconds((answered === NEVER ? end : lastTry) - firstTry);
    // Names are looked up ahead of requests, and a dial includes its handshake.
    case "dns_time":
    case "tls_time":
      return null;
  }
}

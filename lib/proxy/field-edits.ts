// The operator's rules for header fields.
import type { ProxySettings } from "../config/settings.js";
import { findValue, withoutLookalikes, type FieldLines } from "../protocols/http/fields.js";
import type { FieldEdits, FieldList } from "../routing/changes.js";
import { originOf } from "./access-lists.js";
import type { RequestContext } from "./filter.js";
import { fillIn } from "./placeholders.js";

export function hasEdits({ remove, set, add }: FieldEdits): boolean {
  return remove.length + set.length + add.length > 0;
}

export function applyEdits(
  lines: FieldLines,
  { remove, set, add }: FieldEdits,
  context: RequestContext,
  settings: ProxySettings,
): FieldLines {
  const filled = (value: string): string =>
    value.includes("{{") ? fillIn(value, (name) => placeholderValue(name, context, settings)) : value;
  const write = (fields: FieldList): FieldLines =>
    fields.map(([name, value]) => `${name}: ${filled(value)}\r\n`).join("");
  const edited = withoutLookalikes(lines, [...remove, ...set.map(([name]) => name)]) + write(set);
  return edited + write(add.filter(([name]) => findValue(edited, name.toLowerCase()) === null));
}

function placeholderValue(name: string, context: RequestContext, settings: ProxySettings): string | undefined {
  const { request, client, requestId } = context;
  if (name === "client") return originOf(request, client, settings) ?? client.address;
  if (name === "brace") return "{";
  if (name === "scheme") return client.isSecure(request) ? "https" : "http";
  return name === "host" ? request.host : name === "request_id" ? requestId : undefined;
}

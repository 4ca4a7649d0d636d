// Who may send requests, by address.
import { isIP } from "node:net";
import type { ProxySettings } from "../config/settings.js";
import { splitList } from "../protocols/http/grammar.js";
import { Field } from "../protocols/http/known-fields.js";
import type { RequestHead } from "../protocols/http/message.js";
import { AddressList } from "../routing/address-list.js";
import type { AccessRules } from "../routing/changes.js";
import type { Client } from "./client.js";
import type { RequestContext, Rule } from "./filter.js";

/** More proxies than any platform has in a row. It bounds the work that a long list can cause. */
const MOST_PROXIES = 16;

const MOST_RANGES_SHOWN = 5;
const compiled = new WeakMap<readonly string[], AddressList>();

export function isListed(address: string, entries: readonly string[]): boolean {
  let list = compiled.get(entries);
  if (list === undefined) compiled.set(entries, (list = new AddressList(entries)));
  return list.includes(address);
}

/** The nearest address on the request's way that is not a trusted proxy's, or null if what stands there is no address. */
export function originOf({ fields }: RequestHead, client: Client, settings: ProxySettings): string | null {
  const chain = client.isTrusted && settings.access.useForwardedFor ? fields.get(Field.ForwardedFor) : null;
  let origin = client.address;
  for (const entry of chain ? splitList(chain).slice(-MOST_PROXIES).reverse() : []) {
    // Some balancers add the port.
    origin = entry.replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, "$1$2");
    if (isIP(origin) === 0) return null;
    if (!isListed(origin, settings.trustedProxies)) break;
  }
  return origin;
}

export function isEmpty({ allow, deny }: AccessRules): boolean {
  return allow.length === 0 && deny.length === 0;
}

export function admits(list: AccessRules, request: RequestHead, client: Client, settings: ProxySettings): boolean {
  if (isEmpty(list)) return true;
  const { allow, deny } = list;
  const origin = originOf(request, client, settings);
  return origin !== null && !isListed(origin, deny) && (allow.length === 0 || isListed(origin, allow));
}

/** For `explain`. */
export function describeList(
  setting: string,
  list: AccessRules,
  context: RequestContext,
  settings: ProxySettings,
): Rule {
  const { request, client } = context;
  const stops = !admits(list, request, client, settings);
  const origin = originOf(request, client, settings) ?? "a client whose address is unreadable";
  const parts = Object.entries({ allow: list.allow, deny: list.deny })
    .filter(([, ranges]) => ranges.length > 0)
    .map(([name, ranges]) => {
      const more = ranges.length - MOST_RANGES_SHOWN;
      return `${name} ${ranges.slice(0, MOST_RANGES_SHOWN).join(", ")}${more > 0 ? ` and ${more} more` : ""}`;
    });
  return { setting, does: `${stops ? "refuses" : "lets in"} ${origin} (${parts.join("; ")})`, stops };
}

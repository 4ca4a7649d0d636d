// Sticky sessions: a cookie beside the app's own names the instance that began the session.
import { createHash } from "node:crypto";
import type { StickySettings } from "../config/settings.js";
import type { FieldLines, Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { type Pin, RouteServiceHop } from "../proxy/upstream-plan.js";
import type { Backend, Endpoint } from "../routing/backend.js";
import type { Label } from "../routing/endpoint-index.js";

const PIN = "__VCAP_ID__";
const NEGOTIATE = /(?:^|,) *negotiate(?:$|[ ,])/i;
const NEGOTIATION_SECONDS = 60;
const DIGEST_BYTES = 12;
const SAME_SITE = ["Lax", "Strict", "None"];

interface Lifetime {
  expires?: string;
  maxAge?: number;
  isSecure?: boolean;
  sameSite?: string;
  isPartitioned?: boolean;
}

const addressDigests = new WeakMap<Backend, string>();

export default (proxy: Proxy): Filter => ({
  isOn: (options) => options !== null && (proxy.settings.sticky.cookies.length > 0 || proxy.settings.sticky.negotiate),

  onRequest({ request }, plan): undefined {
    if (plan.hop !== RouteServiceHop.ToService) plan.pin = pinOf(request.fields, proxy.settings.sticky);
  },

  onResponse({ request, plan, attempts }, response) {
    if (response.appFields === null || attempts === null || !plan || plan.hop === RouteServiceHop.ToService) return;
    const { sticky } = proxy.settings;
    const instanceId = pinLabel(sticky)(attempts.endpoint);
    if (instanceId === undefined) return;
    const lifetime = pinLifetime(response.appFields, plan.pin !== null && plan.pin.value !== instanceId, sticky);
    if (lifetime) response.lines += pinLine(instanceId, plan.route.prefixOf(request.target), lifetime, sticky);
  },
});

/** What a pin calls an endpoint, if it can be pinned. */
function pinLabel({ byAddress }: StickySettings): Label {
  return byAddress ? idOrDigestOf : idOf;
}

function idOf({ spec }: Endpoint): string | undefined {
  return spec.instanceId;
}

/** A digest is the same in every worker and router. */
function idOrDigestOf({ spec, backend }: Endpoint): string {
  if (spec.instanceId !== undefined) return spec.instanceId;
  let digest = addressDigests.get(backend);
  if (digest === undefined) {
    digest = createHash("sha256").update(backend.address).digest().toString("hex", 0, DIGEST_BYTES);
    addressDigests.set(backend, digest);
  }
  return digest;
}

function splitPair(text: string): [name: string, value: string] {
  const equals = text.indexOf("=");
  return equals === -1 ? [text.trim(), ""] : [text.slice(0, equals).trim(), text.slice(equals + 1).trim()];
}

/** An instance's id comes from the bus, and may hold what would end a cookie's value. */
function escapeValue(text: string): string {
  return text.replace(/[ ",;\\%]/g, (character) => encodeURIComponent(character));
}

function unescapeValue(text: string): string {
  return text.replace(/^"(.*)"$/, "$1").replace(/%(?:20|22|2C|3B|5C|25)/g, (escape) => decodeURIComponent(escape));
}

function pinOf(fields: Fields, settings: StickySettings): Pin | null {
  const { cookies: sessionNames, negotiate } = settings;
  if (!fields.has(Field.Cookie) || !fields.mentions(PIN)) return null;
  const cookies = fields.each(Field.Cookie).flatMap((line) => line.split(";").map(splitPair));
  // A browser sends the cookie with the longest path first.
  const value = cookies.find(([name]) => name === PIN)?.[1];
  const isBinding = negotiate && NEGOTIATE.test(fields.named("authorization") ?? "");
  if (!value || !(isBinding || cookies.some(([name]) => sessionNames.includes(name)))) return null;
  return { label: pinLabel(settings), value: unescapeValue(value), isBinding };
}

/** How long the cookie that pins the client should last, if this response is to set it. */
function pinLifetime(response: Fields, hasMoved: boolean, settings: StickySettings): Lifetime | null {
  if (!response.has(Field.SetCookie) && !hasMoved && !settings.negotiate) return null;
  const cookies = response.each(Field.SetCookie).map((line) => line.split(";").map(splitPair));
  if (cookies.some(([[name]]) => name === PIN)) return null;
  if (settings.negotiate && NEGOTIATE.test(response.named("www-authenticate") ?? "")) {
    return { maxAge: NEGOTIATION_SECONDS, sameSite: "Strict" };
  }
  // The last is the one that the client keeps.
  const session = cookies.findLast(([[name]]) => settings.cookies.includes(name));
  return session ? lifetimeOf(session.slice(1)) : hasMoved ? {} : null;
}

function lifetimeOf(pairs: [string, string][]): Lifetime {
  const attributes = new Map(pairs.map(([name, value]) => [name.toLowerCase(), value.toLowerCase()]));
  const expires = new Date(attributes.get("expires") ?? NaN);
  return {
    expires: Number.isNaN(expires.getTime()) ? undefined : expires.toUTCString(),
    maxAge: /^(?:0+|-\d+)$/.test(attributes.get("max-age") ?? "") ? 0 : undefined,
    isSecure: attributes.has("secure"),
    sameSite: SAME_SITE.find((mode) => mode.toLowerCase() === attributes.get("samesite")),
    isPartitioned: attributes.has("partitioned"),
  };
}

/** `path` is the route's, as the request spelt it: a browser compares it exactly. */
function pinLine(instanceId: string, path: string, lifetime: Lifetime, settings: StickySettings): FieldLines {
  const { expires, maxAge, isSecure, sameSite, isPartitioned } = lifetime;
  const parts = [
    `Set-Cookie: ${PIN}=${escapeValue(instanceId)}`,
    `Path=${path.replace(/\/[^/]*;.*/, "") || "/"}`,
    expires && `Expires=${expires}`,
    maxAge !== undefined && `Max-Age=${maxAge}`,
    "HttpOnly",
    (isSecure || settings.secure) && "Secure",
    sameSite && `SameSite=${sameSite}`,
    isPartitioned && "Partitioned",
  ];
  return `${parts.filter(Boolean).join("; ")}\r\n`;
}

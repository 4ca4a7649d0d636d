// Sticky sessions: a cookie beside the app's own names the instance that began the session.
import { createHash } from "node:crypto";
import { parseCookie, parseSetCookie, type SetCookie } from "cookie";
import type { StickySettings } from "../config/settings.js";
import type { FieldLines, Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { type Pin, RouteServiceHop } from "../proxy/upstream-plan.js";
import type { Backend, Endpoint } from "../routing/backend.js";
import type { RouteOptions } from "../routing/changes.js";
import type { Label } from "../routing/endpoint-index.js";

const PIN = "__VCAP_ID__";
const NEGOTIATE = /(?:^|,) *negotiate(?:$|[ ,])/i;
const NEGOTIATION_SECONDS = 60;
const DIGEST_BYTES = 12;
const SAME_SITE = { lax: "Lax", strict: "Strict", none: "None" };
const AS_SENT = { decode: (value: string) => value };

type Lifetime = Omit<SetCookie, "name" | "value">;

const addressDigests = new WeakMap<Backend, string>();

export default (proxy: Proxy): Filter => ({
  isOn(options) {
    const sticky = options && stickyOf(options, proxy);
    return sticky !== null && (sticky.cookies.length > 0 || sticky.negotiate);
  },

  onRequest({ request }, plan): undefined {
    if (plan.hop !== RouteServiceHop.ToService) plan.pin = pinOf(request.fields, stickyOf(plan.options, proxy));
  },

  onResponse({ request, plan, attempts }, response) {
    if (response.appFields === null || attempts === null || !plan || plan.hop === RouteServiceHop.ToService) return;
    const sticky = stickyOf(plan.options, proxy);
    const instanceId = pinLabel(sticky)(attempts.endpoint);
    if (instanceId === undefined) return;
    const lifetime = pinLifetime(response.appFields, plan.pin !== null && plan.pin.value !== instanceId, sticky);
    if (lifetime) response.lines += pinLine(instanceId, plan.route.prefixOf(request.target), lifetime, sticky);
  },
});

function stickyOf({ rules }: RouteOptions, { settings }: Proxy): StickySettings {
  return rules?.sticky ? { ...settings.sticky, ...rules.sticky } : settings.sticky;
}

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

/** An instance's id comes from the bus, and may hold what would end a cookie's value. */
function escapeValue(text: string): string {
  return text.replace(/[ ",;\\%]/g, (character) => encodeURIComponent(character));
}

function unescapeValue(text: string): string {
  return text.replace(/^"(.*)"$/, "$1").replace(/%(?:20|22|2C|3B|5C|25)/g, (escape) => decodeURIComponent(escape));
}

function pinOf(fields: Fields, settings: StickySettings): Pin | null {
  if (!fields.has(Field.Cookie) || !fields.mentions(PIN)) return null;
  // Of two with one name it keeps the first, which is the one with the longer path.
  const cookies = parseCookie(fields.each(Field.Cookie).join(";"), AS_SENT);
  const value = cookies[PIN];
  const isBinding = settings.negotiate && NEGOTIATE.test(fields.named("authorization") ?? "");
  if (!value || !(isBinding || settings.cookies.some((name) => cookies[name] !== undefined))) return null;
  return { label: pinLabel(settings), value: unescapeValue(value), isBinding };
}

/** How long the cookie that pins the client should last, if this response is to set it. */
function pinLifetime(response: Fields, hasMoved: boolean, settings: StickySettings): Lifetime | null {
  if (!response.has(Field.SetCookie) && !hasMoved && !settings.negotiate) return null;
  const cookies = response.each(Field.SetCookie).map((line) => parseSetCookie(line, AS_SENT));
  if (cookies.some(({ name }) => name === PIN)) return null;
  if (settings.negotiate && NEGOTIATE.test(response.named("www-authenticate") ?? "")) {
    return { maxAge: NEGOTIATION_SECONDS, sameSite: "strict" };
  }
  // The last is the one that the client keeps.
  const session = cookies.findLast(({ name }) => settings.cookies.includes(name));
  if (session === undefined) return hasMoved ? {} : null;
  // As in gorouter, `Max-Age` is copied only where it deletes the cookie.
  return { ...session, maxAge: (session.maxAge ?? 1) <= 0 ? 0 : undefined };
}

/** `path` is the route's, as the request spelt it: a browser compares it exactly. */
function pinLine(instanceId: string, path: string, lifetime: Lifetime, settings: StickySettings): FieldLines {
  const { expires, maxAge, secure, sameSite, partitioned } = lifetime;
  const parts = [
    `Set-Cookie: ${PIN}=${escapeValue(instanceId)}`,
    `Path=${path.replace(/\/[^/]*;.*/, "") || "/"}`,
    expires && `Expires=${expires.toUTCString()}`,
    maxAge !== undefined && `Max-Age=${maxAge}`,
    "HttpOnly",
    (secure || settings.secure) && "Secure",
    typeof sameSite === "string" && `SameSite=${SAME_SITE[sameSite]}`,
    partitioned && "Partitioned",
  ];
  return `${parts.filter(Boolean).join("; ")}\r\n`;
}

// A route with a service sends each request there first. The service sends it back, signed, if it is to reach the app.
import type { RouteServiceSettings } from "../config/settings.js";
import type { Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import { ANY_HOST, splitKey, withoutPort } from "../routing/route-key.js";
import type { Route } from "../routing/route.js";
import type { Service } from "../routing/service.js";
import { clock } from "../base/clock.js";
import { listsOver } from "./access.js";
import { type UpstreamPlan, RouteServiceHop } from "./upstream-plan.js";
import { Refusal } from "./failures.js";
import type { Proxy } from "./sides.js";
import { type Note, seal, unseal } from "./signature.js";

const SERVICE_FIELDS = ["x-cf-forwarded-url", "x-cf-proxy-signature", "x-cf-proxy-metadata"];

const NOT_OURS = "it was not made with this router's secret";
export const FOR_ANOTHER_ROUTE = "it is for another route";
const EXPIRED = "route service request expired";

/** Turns the course towards the service, or checks that the request has come from there. */
export function passService(proxy: Proxy, course: UpstreamPlan, service: Service): Refusal | null {
  const { request, route } = course;
  const settings = proxy.settings.routeServices;
  // The service may be what guards the app, so it is never bypassed.
  if (settings.secret === null) return new Refusal("route_service_unsupported");
  if (request.upgrade !== null && !settings.webSockets) return new Refusal("route_service_websocket");
  course.droppedNames = SERVICE_FIELDS;
  if (!request.fields.get(Field.ProxySignature)) {
    divert(proxy, course, service, settings.secret);
    return null;
  }
  const refusal = checkSignature(proxy, route, request.fields);
  if (refusal === null) course.leg = RouteServiceHop.FromService;
  return refusal;
}

export function isBackFromService(proxy: Proxy, route: Route, fields: Fields): boolean {
  return Boolean(fields.get(Field.ProxySignature)) && checkSignature(proxy, route, fields) === null;
}

function checkSignature({ settings, table }: Proxy, route: Route, fields: Fields): Refusal | null {
  const note = noteIn(fields, settings.routeServices);
  if (note === null) return new Refusal("bad_signature", NOT_OURS);
  if (hasExpired(note, settings.routeServices)) return new Refusal("expired_signature", EXPIRED);
  const [, authority = "", target = ""] = /^https?:\/\/([^/?]*)(.*)$/is.exec(note.url) ?? [];
  // The URL can have passed to another route since, whose own service has not seen the request.
  const isForRoute = table.match(authority, target) === route && (note.route ?? route.key) === route.key;
  return isForRoute ? null : new Refusal("bad_signature", FOR_ANOTHER_ROUTE);
}

/** On a route with no service, a signature is on its way to an app that is some other route's service. */
export function checkPassingSignature(fields: Fields, settings: RouteServiceSettings): Refusal | null {
  if (!settings.strict || !fields.get(Field.ProxySignature)) return null;
  const note = noteIn(fields, settings);
  if (note === null) return new Refusal("bad_passing_signature", NOT_OURS);
  return hasExpired(note, settings) ? new Refusal("expired_passing_signature", EXPIRED) : null;
}

function divert(proxy: Proxy, course: UpstreamPlan, service: Service, secret: string): void {
  const { request } = course;
  const { recommendHttps, hairpin, verify } = proxy.settings.routeServices;
  const url = `${recommendHttps ? "https" : "http"}://${withoutPort(request.host)}${request.target === "*" ? "" : request.target}`;
  const { signature, metadata } = seal({ url, time: clock.wall, route: course.route.key }, secret);
  course.leg = RouteServiceHop.ToService;
  course.request = { ...request, host: service.authority, target: service.target };
  course.addedLines = `X-CF-Forwarded-Url: ${url}\r\nX-CF-Proxy-Signature: ${signature}\r\nX-CF-Proxy-Metadata: ${metadata}\r\n`;
  const local = hairpin ? proxy.table.match(service.authority, service.target) : null;
  if (local !== null && local !== "ambiguous" && mayEnter(proxy, local, service)) course.route = local;
  else course.outside = service.endpointFor(verify);
}

/** Whoever registers a route chooses its service, and must not get round another route's guards that way. */
function mayEnter(proxy: Proxy, route: Route, { authority, target }: Service): boolean {
  const isPlain = route.service === null && !route.options.rules && splitKey(route.key)[0] !== ANY_HOST;
  return (
    isPlain &&
    !route.options.hasPolicy &&
    route.endpoints.length > 0 &&
    listsOver(proxy, route, authority, target).length === 0
  );
}

function noteIn(fields: Fields, { secret, previousSecret }: RouteServiceSettings): Note | null {
  const sealed = {
    signature: fields.get(Field.ProxySignature) ?? "",
    metadata: fields.named("x-cf-proxy-metadata") ?? "",
  };
  const open = (key: string | null): Note | null => (key === null ? null : unseal(sealed, key));
  return open(secret) ?? open(previousSecret);
}

function hasExpired({ time }: Note, { timeout }: RouteServiceSettings): boolean {
  return clock.wall - time > timeout;
}

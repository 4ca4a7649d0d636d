// A route with a service sends each request there first. The service sends it back, signed, if it is to reach the app.
import type { RouteServiceSettings } from "../config/settings.js";
import type { Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import { ANY_HOST, splitKey, withoutPort } from "../routing/route-key.js";
import type { Route } from "../routing/route.js";
import type { Service } from "../routing/service.js";
import { clock } from "../base/clock.js";
import { listsOver } from "../proxy/access-lists.js";
import { type UpstreamPlan, RouteServiceHop } from "../proxy/upstream-plan.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter, RequestContext } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { type Note, prepareKeys, seal, unseal } from "./route-service/signature.js";

const SERVICE_FIELDS = ["x-cf-forwarded-url", "x-cf-proxy-signature", "x-cf-proxy-metadata"];

const NOT_OURS = "it was not made with this router's secret";
const FOR_ANOTHER_ROUTE = "it is for another route";
const EXPIRED = "route service request expired";

export default (proxy: Proxy): Filter => ({
  isOn(options) {
    const { routeServices } = proxy.settings;
    // Chains are built anew when the settings change, which is the time to make the keys.
    prepareKeys(routeServices);
    return options !== null && (options.routeServiceUrl !== undefined || routeServices.strict);
  },

  onRequest(context, plan) {
    const { service } = plan.route;
    if (service !== null) return passService(proxy, context, plan, service);
    return checkPassingSignature(context.request.fields, proxy.settings.routeServices);
  },

  describe(_context, { route: { service } }) {
    if (service === null) return [];
    const stops = proxy.settings.routeServices.secret === null;
    const does = `${stops ? "is not set, but requests must" : "signs requests, which"} go first to ${service.authority}`;
    return [{ setting: "route_services.secret", does, stops }];
  },
});

/** Turns the plan towards the service, or checks that the request has come from there. */
function passService(proxy: Proxy, context: RequestContext, plan: UpstreamPlan, service: Service): Refusal | undefined {
  const { request, route } = plan;
  const settings = proxy.settings.routeServices;
  // The service may be what guards the app, so it is never bypassed.
  if (settings.secret === null) return new Refusal("route_service_unsupported");
  if (request.upgrade !== null && !settings.webSockets) return new Refusal("route_service_websocket");
  plan.replaceFields(SERVICE_FIELDS, "");
  if (!request.fields.get(Field.ProxySignature)) return void divert(proxy, plan, service, settings.secret);
  plan.hop = RouteServiceHop.FromService;
  // One that waited, and whose URL has passed to another route meanwhile, has not been seen by this route's service.
  const hasMoved = context.firstRoute?.key !== route.key;
  return (
    checkSignature(proxy, route, request.fields) ??
    (hasMoved ? new Refusal("bad_signature", FOR_ANOTHER_ROUTE) : undefined)
  );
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
function checkPassingSignature(fields: Fields, settings: RouteServiceSettings): Refusal | undefined {
  if (!fields.get(Field.ProxySignature)) return;
  const note = noteIn(fields, settings);
  if (note === null) return new Refusal("bad_passing_signature", NOT_OURS);
  return hasExpired(note, settings) ? new Refusal("expired_passing_signature", EXPIRED) : undefined;
}

function divert(proxy: Proxy, plan: UpstreamPlan, service: Service, secret: string): void {
  const { request } = plan;
  const { recommendHttps, hairpin, verify, attempts } = proxy.settings.routeServices;
  const url = `${recommendHttps ? "https" : "http"}://${withoutPort(request.host)}${request.target === "*" ? "" : request.target}`;
  const { signature, metadata } = seal({ url, time: clock.wall, route: plan.route.key }, secret);
  plan.hop = RouteServiceHop.ToService;
  plan.mostAttempts = attempts;
  // The instance that the client named is the app's, and not the service's.
  plan.fits = null;
  plan.instanceIndex = undefined;
  plan.request = { ...request, host: service.authority, target: service.target };
  plan.addedLines += `X-CF-Forwarded-Url: ${url}\r\nX-CF-Proxy-Signature: ${signature}\r\nX-CF-Proxy-Metadata: ${metadata}\r\n`;
  const local = hairpin ? proxy.table.match(service.authority, service.target) : null;
  if (local !== null && local !== "ambiguous" && mayEnter(proxy, local, service)) plan.route = local;
  else plan.outside = service.endpointFor(verify);
}

/** Whoever registers a route chooses its service, and must not get round another route's guards that way. */
function mayEnter(proxy: Proxy, route: Route, { authority, target }: Service): boolean {
  const isPlain = route.service === null && !route.options.rules && splitKey(route.key)[0] !== ANY_HOST;
  return (
    isPlain &&
    !route.options.hasPolicy &&
    route.endpoints.length > 0 &&
    listsOver(proxy.guards, route, authority, target).length === 0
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

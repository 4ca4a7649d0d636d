// A route with a service sends each request there first. The service sends it back, signed, if it is to reach the app.
import type { RouteServiceSettings } from "../config/settings.js";
import type { Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import { ANY_HOST, splitKey, withoutPort } from "../routing/route-key.js";
import type { Route } from "../routing/route.js";
import type { Service } from "../routing/service.js";
import { clock } from "../base/clock.js";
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
    return (
      options !== null &&
      (options.routeServiceUrl !== undefined || Boolean(options.protections?.services.length) || routeServices.strict)
    );
  },

  onRequest(context, plan) {
    const hops = hopsOf(plan);
    if (hops.length > 0) return passServices(proxy, context, plan, hops);
    return checkPassingSignature(context.request.fields, proxy.settings.routeServices);
  },

  describe(_context, plan) {
    const stops = proxy.settings.routeServices.secret === null;
    return hopsOf(plan).map(({ service }, at) => ({
      setting: "route_services.secret",
      does: `${stops ? "is not set, but requests must" : "signs requests, which"} go ${at === 0 ? "first" : "next"} to ${service.authority}`,
      stops,
    }));
  },
});

interface Hop {
  service: Service;
  /** What its signature says it is for. */
  label: string;
}

/** The services of the entries over the request, and then the one that the route's registrations name. */
function hopsOf({ route, options }: UpstreamPlan): Hop[] {
  const ofEntries = options.protections?.services ?? [];
  const own = route.service;
  if (ofEntries.length === 0) return own === null ? [] : [{ service: own, label: route.key }];
  const services = ofEntries.map(({ service }) => service);
  if (own && !services.some((one) => one.authority === own.authority && one.target === own.target)) services.push(own);
  // So that a signature from another path of this route, or from an earlier hop, skips no service.
  const chain = ofEntries.map(({ uri }) => uri).join(" ");
  return services.map((service, at) => ({ service, label: `${route.key} ${at} ${chain}` }));
}

/** Turns the plan towards the next service, or checks that the request has come from the last. */
function passServices(proxy: Proxy, context: RequestContext, plan: UpstreamPlan, hops: Hop[]): Refusal | undefined {
  const { request, route } = plan;
  const settings = proxy.settings.routeServices;
  // The service may be what guards the app, so it is never bypassed.
  if (settings.secret === null) return new Refusal("route_service_unsupported");
  if (request.upgrade !== null && !settings.webSockets) return new Refusal("route_service_websocket");
  plan.replaceFields(SERVICE_FIELDS, "");
  if (!request.fields.get(Field.ProxySignature)) return void divert(proxy, plan, hops[0], settings.secret);
  plan.hop = RouteServiceHop.FromService;
  // One that waited, and whose URL has passed to another route meanwhile, has not been seen by this route's service.
  const hasMoved = context.firstRoute?.key !== route.key;
  const passed = checkSignature(proxy, plan, hops);
  if (passed instanceof Refusal) return passed;
  if (hasMoved) return new Refusal("bad_signature", FOR_ANOTHER_ROUTE);
  if (passed < hops.length) divert(proxy, plan, hops[passed], settings.secret);
  return undefined;
}

export function isBackFromService(proxy: Proxy, plan: UpstreamPlan): boolean {
  if (!plan.request.fields.get(Field.ProxySignature)) return false;
  // A route that waits for an endpoint has no service in force.
  const hops = plan.route.state === "serving" ? hopsOf(plan) : [...hopsOf(plan), { label: plan.route.key }];
  return !(checkSignature(proxy, plan, hops) instanceof Refusal);
}

/** Returns how many of the hops the request has made. */
function checkSignature(
  { settings, table }: Proxy,
  { route, request }: UpstreamPlan,
  hops: { label: string }[],
): Refusal | number {
  const note = noteIn(request.fields, settings.routeServices);
  if (note === null) return new Refusal("bad_signature", NOT_OURS);
  if (hasExpired(note, settings.routeServices)) return new Refusal("expired_signature", EXPIRED);
  const [, authority = "", target = ""] = /^https?:\/\/([^/?]*)(.*)$/is.exec(note.url) ?? [];
  // The URL can have passed to another route since, whose own service has not seen the request.
  const passed = hops.findIndex(({ label }) => label === (note.route ?? route.key)) + 1;
  return passed > 0 && table.match(authority, target) === route
    ? passed
    : new Refusal("bad_signature", FOR_ANOTHER_ROUTE);
}

/** On a route with no service, a signature is on its way to an app that is some other route's service. */
function checkPassingSignature(fields: Fields, settings: RouteServiceSettings): Refusal | undefined {
  if (!fields.get(Field.ProxySignature)) return;
  const note = noteIn(fields, settings);
  if (note === null) return new Refusal("bad_passing_signature", NOT_OURS);
  return hasExpired(note, settings) ? new Refusal("expired_passing_signature", EXPIRED) : undefined;
}

function divert(proxy: Proxy, plan: UpstreamPlan, { service, label }: Hop, secret: string): void {
  const { request } = plan;
  const { recommendHttps, hairpin, verify, attempts } = proxy.settings.routeServices;
  const url = `${recommendHttps ? "https" : "http"}://${withoutPort(request.host)}${request.target === "*" ? "" : request.target}`;
  const { signature, metadata } = seal({ url, time: clock.wall, route: label }, secret);
  plan.hop = RouteServiceHop.ToService;
  plan.mostAttempts = attempts;
  // The instance that the client named is the app's, and not the service's.
  plan.fits = null;
  plan.instanceIndex = undefined;
  plan.request = { ...request, host: service.authority, target: service.target };
  plan.addedLines += `X-CF-Forwarded-Url: ${url}\r\nX-CF-Proxy-Signature: ${signature}\r\nX-CF-Proxy-Metadata: ${metadata}\r\n`;
  const local = hairpin ? proxy.table.match(service.authority, service.target) : null;
  if (local !== null && local !== "ambiguous" && mayEnter(proxy, local, service)) {
    plan.route = local;
    plan.options = local.options;
  } else plan.outside = service.endpointFor(verify);
}

/** Whoever registers a route chooses its service, and must not get round another route's protections that way. */
function mayEnter(proxy: Proxy, route: Route, { authority, target }: Service): boolean {
  const isPlain = route.service === null && !route.options.rules && splitKey(route.key)[0] !== ANY_HOST;
  return (
    isPlain &&
    !route.options.hasPolicy &&
    route.endpoints.length > 0 &&
    proxy.table.merger.entries
      .over(authority, target, route.key)
      ?.flat()
      .every(({ rules }) => !rules) !== false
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

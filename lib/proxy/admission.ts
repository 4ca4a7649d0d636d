// All that is decided about a request before a backend is chosen.
import type { ProxySettings } from "../config/settings.js";
import { Field } from "../protocols/http/known-fields.js";
import type { RequestHead } from "../protocols/http/message.js";
import { climbsOut } from "../routing/dot-segments.js";
import { hostKey, withoutPort } from "../routing/route-key.js";
import type { Route } from "../routing/route.js";
import { admits, listsOver } from "./access.js";
import type { Client } from "./client.js";
import { UpstreamPlan, RouteServiceHop } from "./upstream-plan.js";
import { Refusal } from "./failures.js";
import { hopsOf, MOST_HOPS } from "./loops.js";
import { checkPassingSignature, passService } from "./route-service.js";
import type { Proxy } from "./sides.js";
import { pinOf } from "./sticky.js";
import { instanceTarget, isOnRoute } from "./targeting.js";

export function isProbe({ fields, host }: RequestHead, { userAgent, hostless }: ProxySettings["probe"]): boolean {
  if (userAgent === "" || !fields.has(Field.UserAgent) || !fields.mentions(userAgent)) return false;
  return fields.get(Field.UserAgent) === userAgent && (host === "" || !hostless);
}

export function findRoute({ table, settings }: Proxy, request: RequestHead, client: Client): Route | Refusal {
  const { host, target, fields } = request;
  if (!admits(settings.access, request, client, settings)) return new Refusal("address_denied");
  if (host === "" || (settings.refuseClientHost && namesItself(host, client))) return new Refusal("empty_host");
  const route = table.match(host, target);
  if (route === "ambiguous") return new Refusal("ambiguous_path");
  if (route !== null) return route;
  const instance = instanceTarget(fields);
  return instance instanceof Refusal ? instance : (instance?.absent ?? new Refusal("unknown_route"));
}

function namesItself(authority: string, { address }: Client): boolean {
  const host = hostKey(authority);
  return host === address || (host.startsWith("[") && host.slice(1, -1) === address);
}

export function setCourse(proxy: Proxy, route: Route, request: RequestHead, client: Client): UpstreamPlan | Refusal {
  const { settings } = proxy;
  const { fields } = request;
  for (const list of listsOver(proxy, route, request.host, request.target)) {
    if (!admits(list, request, client, settings)) return new Refusal("address_denied");
  }
  if (route.options.hasPolicy) return new Refusal("route_policy_unsupported");
  if (hopsOf(fields) >= MOST_HOPS) return new Refusal("loop");
  if (route.endpoints.length === 0) return new Refusal("no_endpoints");

  const instance = instanceTarget(fields);
  if (instance instanceof Refusal) return instance;
  if (instance !== null && !isOnRoute(instance, route)) return instance.absent;

  const course = new UpstreamPlan(route, request, settings);
  if (course.bodyLimit > 0 && request.bodyLength > course.bodyLimit) return new Refusal("body_too_large");
  const refusal = route.service
    ? passService(proxy, course, route.service)
    : checkPassingSignature(fields, settings.routeServices);
  if (refusal !== null) return refusal;
  if (course.leg === RouteServiceHop.ToService) return course;

  course.fits = instance?.fits ?? null;
  course.instanceIndex = instance?.index;
  course.pin = pinOf(fields, settings.sticky);
  if (route.options.rules || settings.stripHostPort) rewrite(course, client, settings);
  const isStripped = course.request.target !== request.target;
  return isStripped && climbsOut(course.request.target.split("?", 1)[0]) ? new Refusal("ambiguous_path") : course;
}

/** What a rule takes from the request, the backend is told in the field that is usual for it. */
function rewrite(course: UpstreamPlan, client: Client, { stripHostPort }: ProxySettings): void {
  const { route } = course;
  const { stripPrefix, host } = route.options.rules ?? {};
  const request = (course.request = { ...course.request });
  const told = (name: string): string | null => (client.isTrusted ? request.fields.named(name) : null);
  if (host !== undefined && told("x-forwarded-host") === null) {
    course.addedLines += `X-Forwarded-Host: ${request.host}\r\n`;
  }
  request.host = host ?? (stripHostPort ? withoutPort(request.host) : request.host);
  if (!stripPrefix || route.prefixLength === 0) return;
  const stripped = route.prefixOf(request.target);
  const rest = request.target.slice(stripped.length);
  const prefix = (told("x-forwarded-prefix") ?? "") + stripped;
  course.droppedNames = [...course.droppedNames, "x-forwarded-prefix"];
  request.target = rest.startsWith("/") ? rest : `/${rest}`;
  course.addedLines += `X-Forwarded-Prefix: ${prefix}\r\n`;
}

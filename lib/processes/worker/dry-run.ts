// Takes a request through the steps of `Exchange.start`, and stops short of a backend.
import { formatSize } from "../../config/units.js";
import { admits, listsOver, originOf } from "../../proxy/access.js";
import { findRoute, isProbe, setCourse } from "../../proxy/admission.js";
import { Client } from "../../proxy/client.js";
import { RouteServiceHop } from "../../proxy/upstream-plan.js";
import { FAILURES, type Failure, type Outcome, Refusal } from "../../proxy/failures.js";
import { httpsLocation, redirectToHttps } from "../../proxy/https-redirect.js";
import { healthResponse, messageOf } from "../../proxy/own-response.js";
import type { Proxy } from "../../proxy/sides.js";
import type { RequestHead } from "../../protocols/http/message.js";
import { Step } from "../../protocols/http1/parser.js";
import { RequestParser } from "../../protocols/http1/request-parser.js";
import type { Question, DryRun, Rule, Verdict } from "../ipc/explanation.js";
import type { Scope } from "../../proxy/limits/usage.js";
import { keyOf } from "../../proxy/limits/limiter.js";
import { AddressList } from "../../routing/address-list.js";
import type { AccessRules } from "../../routing/changes.js";
import type { Route } from "../../routing/route.js";
import { clock } from "../../base/clock.js";

const MOST_RANGES_SHOWN = 5;

export function rehearse(proxy: Proxy, question: Question): DryRun {
  const { limits, trustedProxies, forwardedProto } = proxy.settings;
  const { scheme, method, host, target, headers, from } = question;
  const head = Buffer.from([`${method} ${target} HTTP/1.1`, `Host: ${host}`, ...headers, "", ""].join("\r\n"));
  const parser = new RequestParser(limits.requestHead, limits.requestFields);
  const request = parser.next(head, 0, head.length) === Step.Head ? parser.takeHead() : null;
  const match = proxy.table.match(request?.host ?? host, request?.target ?? target);
  const route = match === "ambiguous" ? null : match;
  if (request === null) {
    return { verdict: refuse(new Refusal(parser.failure), host), route: route?.key ?? null, rules: [] };
  }
  const client = new Client(from, 0, scheme, new AddressList(trustedProxies).includes(from), null, forwardedProto);
  const rules = [...rulesOver(proxy, route, request, client)];
  return { verdict: decide(proxy, request, client), route: route?.key ?? null, rules };
}

function decide(proxy: Proxy, request: RequestHead, client: Client): Verdict {
  const { probe, httpsRedirectPort } = proxy.settings;
  if (isProbe(request, probe)) return { action: "probe", status: healthResponse(proxy.isHealthy).status };
  const excess = reached(limitsOn(proxy, "client", keyOf(request, client, proxy.settings)));
  if (excess) return refuse(excess, request.host);
  const route = findRoute(proxy, request, client);
  if (route instanceof Refusal) return refuse(route, request.host);
  const redirect = redirectToHttps(request, client, httpsRedirectPort);
  if (redirect !== null) {
    return {
      action: "redirect",
      status: redirect.status,
      location: httpsLocation(request, httpsRedirectPort as number),
    };
  }
  const course = setCourse(proxy, route, request, client);
  if (course instanceof Refusal) return refuse(course, request.host);
  const crowding = course.leg !== RouteServiceHop.FromService && reached(limitsOn(proxy, "route", route.key));
  if (crowding) return refuse(crowding, request.host);
  const { host, target } = course.request;
  if (course.leg !== RouteServiceHop.ToService) return { action: "forward", host, target };
  // A service's query may hold its secret.
  return { action: "route_service", host, target: target.split("?", 1)[0] };
}

type LimitRule = Rule & { setting: `limits.${Failure}` };

/** As they stand at this moment. Nothing is spent. */
function* limitsOn({ limiter, settings }: Proxy, scope: Scope, key: string | null): Generator<LimitRule> {
  if (key === null) return;
  const { limits } = settings;
  const [most, rate] = [limits[`${scope}Connections`], limits[`${scope}Rate`]];
  if (most > 0) {
    const stops = !limiter.seats[scope].hasRoom(key);
    yield { setting: `limits.${scope}_connections`, does: `allows ${key} ${most} at a time`, stops };
  }
  if (rate > 0) {
    clock.update();
    const does = `allows ${key} ${rate} a second, and ${limits[`${scope}Burst`] || rate} at once`;
    yield { setting: `limits.${scope}_rate`, does, stops: limiter.rates[scope].isSpent(key, clock.now) };
  }
}

function reached(rules: Iterable<LimitRule>): Refusal | null {
  for (const { setting, stops } of rules) if (stops) return new Refusal(setting.slice("limits.".length) as Failure);
  return null;
}

function refuse({ failure, detail }: Refusal, host: string): Verdict {
  const outcome: Outcome = FAILURES[failure];
  const message = `${messageOf(outcome, host, detail) ?? ""}${outcome.limit ? ` See ${outcome.limit}.` : ""}`.trim();
  return { action: "refuse", status: outcome.status, cause: failure, message };
}

function* rulesOver(proxy: Proxy, route: Route | null, request: RequestHead, client: Client): Generator<Rule> {
  const { settings } = proxy;
  const lists = new Map<string, AccessRules>([["access", settings.access]]);
  for (const list of route ? listsOver(proxy, route, request.host, request.target) : []) {
    lists.set(`access of ${settings.guards.find(({ access }) => access === list)?.uri ?? route?.key}`, list);
  }
  for (const [setting, list] of lists) {
    if (list.allow.length + list.deny.length === 0) continue;
    const stops = !admits(list, request, client, settings);
    const origin = originOf(request, client, settings) ?? "a client whose address is unreadable";
    yield { setting, does: `${stops ? "refuses" : "lets in"} ${origin} (${describeList(list)})`, stops };
  }
  yield* limitsOn(proxy, "client", keyOf(request, client, settings));
  if (route === null) return;

  if (redirectToHttps(request, client, settings.httpsRedirectPort)) {
    yield { setting: "tls.redirect", does: "sends plain HTTP to HTTPS", stops: true };
  }
  if (proxy.table.isAwaited(route)) {
    yield { setting: "timeouts.next_endpoint", does: "first lets the request wait for an endpoint", stops: false };
  }
  if (route.service) {
    const stops = settings.routeServices.secret === null;
    const does = `${stops ? "is not set, but requests must" : "signs requests, which"} go first to ${route.service.authority}`;
    yield { setting: "route_services.secret", does, stops };
  }
  const { requestBody, stripPrefix, host } = route.options.rules ?? {};
  const bodyLimit = requestBody ?? settings.limits.requestBody;
  if (bodyLimit > 0) {
    const setting = requestBody === undefined ? "limits.request_body" : `request_body of ${route.key}`;
    yield { setting, does: `refuses a body over ${formatSize(bodyLimit)}`, stops: request.bodyLength > bodyLimit };
  }
  yield* limitsOn(proxy, "route", route.key);
  const { endpointRequests } = settings.limits;
  if (endpointRequests > 0) {
    const does = `refuses a request while ${endpointRequests} wait at each endpoint`;
    yield { setting: "limits.endpoint_requests", does, stops: false };
  }
  if (stripPrefix) yield { setting: `strip_prefix of ${route.key}`, does: "takes the route's path off", stops: false };
  if (host !== undefined) yield { setting: `host of ${route.key}`, does: `sets Host to ${host}`, stops: false };
}

function describeList({ allow, deny }: AccessRules): string {
  return Object.entries({ allow, deny })
    .filter(([, ranges]) => ranges.length > 0)
    .map(([name, ranges]) => {
      const more = ranges.length - MOST_RANGES_SHOWN;
      return `${name} ${ranges.slice(0, MOST_RANGES_SHOWN).join(", ")}${more > 0 ? ` and ${more} more` : ""}`;
    })
    .join("; ");
}

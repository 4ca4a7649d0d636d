import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const routes = {
  routeTtl: setting("route_ttl", kinds.duration(100), 120_000, {
    help:
      "How long a registration lasts without a heartbeat. Apps are asked for one every 20 s, or every third " +
      "of this if that is less.",
    flag: "route-ttl",
    appliedBy: "restart",
  }),
  emptyRouteTime: setting("empty_route_time", kinds.wait, 0, {
    help: "How long a route that has lost its last endpoint answers 503 instead of 404.",
  }),
  expiredRouteTime: setting("expired_route_time", kinds.wait, 300_000, {
    help: "How long a route whose last endpoint has expired keeps its URI, and answers 503.",
  }),
  evictedRouteTime: setting("evicted_route_time", kinds.wait, 300_000, {
    help: "How long a route whose last endpoint was removed for a TLS failure keeps its URI, and answers 503.",
  }),
  forbiddenBackends: setting("forbidden_backends", kinds.orNone(kinds.ranges), ["169.254.0.0/16", "fe80::/10"], {
    help: "Addresses and ranges that no backend may be in; or `none`.",
  }),
  unregisterGrace: setting("unregister_grace", kinds.durationOrNever, 30_000, {
    help: "How long WebSockets stay open after their endpoint unregisters, before they are drained; or `never`.",
  }),
  savedRoutesTtl: setting("saved_routes_ttl", kinds.wait, 900_000, {
    help: "How long saved routes are trusted after the bus last confirmed them; `0s` for not at all.",
  }),
  healthChecks: {
    interval: setting("health_checks.interval", kinds.timeLimit, 0, { help: "How often each endpoint is checked." }),
    timeout: setting("health_checks.timeout", kinds.timeout, 2000, { help: "How long one check may take." }),
    path: setting("health_checks.path", kinds.requestPath, null, {
      help: "The path to GET. Without one, a check only connects.",
    }),
    failures: setting("health_checks.failures", kinds.integer(1, 100), 3, {
      help: "Failed checks in a row before an endpoint is down.",
    }),
    successes: setting("health_checks.successes", kinds.integer(1, 100), 1, {
      help: "Good checks in a row before an endpoint is up again.",
    }),
  },
  dnsRefresh: setting("dns_refresh", kinds.duration(10), 10_000, {
    help: "How often backends' names are resolved again.",
    appliedBy: "restart",
  }),
};

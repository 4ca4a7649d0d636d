import * as kinds from "./kinds.js";
import * as proxyKinds from "./proxy-kinds.js";
import * as routeKinds from "./route-kinds.js";
import type { Settings } from "./router-settings.js";
import { EXTRA_LOG_FIELDS } from "./settings.js";
import * as tlsKinds from "./tls-kinds.js";

/** One setting. Its file key, variable and flag all come from this one record. */
export interface Field {
  /** As in a file, with a dot between a section and a key. */
  key: string;
  /** Where it lives in `Settings`. */
  path: string[];
  kind: kinds.Kind<unknown>;
  flag?: { name: string; help: string };
}

type Path<T> = {
  [K in keyof T & string]: NonNullable<T[K]> extends unknown[] | string | number | boolean
    ? K
    : K | `${K}.${Path<NonNullable<T[K]>>}`;
}[keyof T & string];

type ValueAt<T, P> = P extends `${infer K extends keyof T & string}.${infer Rest}`
  ? ValueAt<NonNullable<T[K]>, Rest>
  : NonNullable<T[P & keyof T]>;

function field<P extends Path<Settings>>(
  key: string,
  path: P,
  kind: kinds.Kind<ValueAt<Settings, P>>,
  flag?: [name: string, help: string],
): Field {
  return { key, path: path.split("."), kind, flag: flag && { name: flag[0], help: flag[1] } };
}

/** Such a flag takes no value, and turns its setting off. */
export function isSwitch(flagName: string): boolean {
  return flagName.startsWith("no-");
}

const wait = kinds.duration(0);
const timeout = kinds.duration(1);
const count = kinds.integer(1, 1_000_000);
const countOrNone = kinds.integer(0, 10_000_000);
const rangesOrNone = kinds.orNone(kinds.ranges);
const headSize = kinds.size(256);

export const FIELDS: Field[] = [
  field("bind", "bind", kinds.address, ["bind", "Address to serve on [all]"]),
  field("port", "port", kinds.port, ["port", "Port for HTTP; 0 is any free port [8080]"]),
  field("http", "http", kinds.onOrOff),
  field("local_address", "proxy.localAddress", kinds.address),
  field("backlog", "backlog", count),
  field("workers", "workers", kinds.workers, ["workers", "Worker processes [one for each core]"]),
  field("transport", "transport", kinds.choice("auto", "native", "portable"), [
    "transport",
    "auto, native or portable [auto]",
  ]),
  field("io_uring", "proxy.ioUring", kinds.onOrOff),
  field("state_dir", "stateDir", kinds.path, ["state-dir", "Folder for the control socket, lock and saved routes"]),
  field("control_group", "controlGroup", kinds.group, ["control-group", "Group that may use the control socket"]),
  field("access_log", "accessLog", kinds.accessLog, ["access-log", "A file, stdout or off [stdout]"]),
  field("log.format", "proxy.log.format", kinds.choice("json", "gorouter", "2012"), [
    "access-log-format",
    "json, gorouter or 2012 [json]",
  ]),
  field("log.fields", "proxy.log.fields", kinds.listOf(kinds.choice(...EXTRA_LOG_FIELDS))),
  field("log.headers", "proxy.log.headers", proxyKinds.fieldNames),
  field("log.redact_query", "proxy.log.redactQuery", kinds.choice("none", "all", "hash")),
  field("log.client_address", "proxy.log.clientAddress", kinds.onOrOff),
  field("log.forwarded_for", "proxy.log.forwardedFor", kinds.onOrOff),
  field("pid_file", "pidFile", kinds.path),
  field("log_level", "logLevel", kinds.choice("debug", "info", "warn", "error"), [
    "log-level",
    "debug, info, warn or error [info]",
  ]),
  field("warmup", "warmup", wait, ["warmup", "How long /health waits for apps [one heartbeat with a bus, else 0s]"]),
  field("shut_during_warmup", "shutDuringWarmup", kinds.onOrOff),
  field("empty_route_time", "emptyRouteTime", wait),
  field("expired_route_time", "expiredRouteTime", wait),
  field("evicted_route_time", "evictedRouteTime", wait),
  field("zone", "zone", proxyKinds.label),
  field("prefer_zone", "proxy.preferZone", kinds.onOrOff),
  field("segments.mode", "segments.mode", kinds.choice("all", "segments", "shared-and-segments")),
  field("segments.names", "segments.names", proxyKinds.labels),
  field("forbidden_backends", "forbiddenBackends", rangesOrNone),
  field("component.index", "component.index", kinds.integer(0, 1_000_000)),
  field("component.announce", "component.announce", kinds.onOrOff),
  field("component.varz", "component.varz", kinds.choice("gorouter", "2012")),
  field("component.expose_all_apps", "component.exposeAllApps", kinds.onOrOff),
  field("component.active_apps_interval", "component.activeAppsInterval", proxyKinds.timeLimit),
  field("route_ttl", "routeTtl", kinds.duration(100), ["route-ttl", "Life of a registration with no heartbeat [120s]"]),
  field("drain_wait", "drainWait", wait, ["drain-wait", "How long /health fails before the listeners close [0s]"]),
  field("drain_timeout", "drainTimeout", wait, ["drain-timeout", "How long connections then have to end [30s]"]),
  field("unregister_grace", "unregisterGrace", kinds.durationOrNever),
  field("saved_routes_ttl", "savedRoutesTtl", wait),
  field("hung_worker_time", "hungWorkerTime", proxyKinds.timeLimit),
  field("upgrade.deadline", "proxy.upgrade.deadline", wait),
  field("upgrade.move_tls", "proxy.upgrade.moveTls", kinds.onOrOff),
  field("pings.interval", "proxy.pings.interval", proxyKinds.timeLimit),
  field("pings.timeout", "proxy.pings.timeout", timeout),
  field("health_checks.interval", "healthChecks.interval", proxyKinds.timeLimit),
  field("health_checks.timeout", "healthChecks.timeout", timeout),
  field("health_checks.path", "healthChecks.path", kinds.requestPath),
  field("health_checks.failures", "healthChecks.failures", kinds.integer(1, 100)),
  field("health_checks.successes", "healthChecks.successes", kinds.integer(1, 100)),
  field("dns_refresh", "dnsRefresh", kinds.duration(10)),
  field("nats", "nats", kinds.natsUrls, ["nats", "URL of the bus; repeatable [none]"]),
  field("bus.max_message", "bus.maxMessage", kinds.size(64, 64 * 1024 * 1024)),
  field("bus.max_names", "bus.maxNames", count),
  field("bus.announce_interval", "bus.announceInterval", proxyKinds.timeLimit),
  field("bus.expire_while_down", "bus.expireWhileDown", kinds.onOrOff),
  field("bus.heartbeat", "bus.heartbeat", timeout),
  field("bus.backend_http2", "bus.backendHttp2", kinds.choice("always", "tls", "never")),
  field("bus.backend_tls", "bus.backendTls", kinds.onOrOff),
  field("bus.user", "bus.user", kinds.user),
  field("bus.password", "bus.password", kinds.password),
  field("bus.token", "bus.token", kinds.password),
  field("bus.credentials", "bus.credentials", tlsKinds.pem),
  field("bus.tls", "bus.tls", kinds.onOrOff),
  field("bus.ca", "bus.ca", tlsKinds.pem),
  field("bus.cert", "bus.cert", tlsKinds.pem),
  field("bus.key", "bus.key", tlsKinds.pem),
  field("tls.port", "tls.port", kinds.port, ["tls-port", "Port for TLS [8443]"]),
  field("tls.cert", "tls.cert", tlsKinds.pem, ["tls-cert", "PEM certificate chain; turns TLS on"]),
  field("tls.key", "tls.key", tlsKinds.pem, ["tls-key", "PEM private key [the certificate's file]"]),
  field("tls.certificates", "tls.certificates", tlsKinds.certificates),
  field("tls.directory", "tls.directory", kinds.path, [
    "tls-directory",
    "Folder of certificates and keys, chosen by name; turns TLS on",
  ]),
  field("tls.min_version", "tls.minVersion", tlsKinds.version),
  field("tls.ciphers", "tls.ciphers", tlsKinds.ciphers),
  field("tls.client_auth", "tls.clientAuth", kinds.choice("none", "request", "require")),
  field("tls.client_ca", "tls.clientCa", tlsKinds.pem),
  field("tls.client_public_ca", "tls.clientPublicCa", kinds.onOrOff),
  field("tls.ticket_rotation", "tls.ticketRotation", kinds.duration(100)),
  field("tls.redirect", "https.redirect", kinds.onOrOff),
  field("tls.redirect_port", "https.redirectPort", kinds.integer(1, 65_535)),
  field("tls.hsts", "https.hsts", tlsKinds.hsts),
  field("tls.hsts_subdomains", "https.hstsSubdomains", kinds.onOrOff),
  field("tls.hsts_preload", "https.hstsPreload", kinds.onOrOff),
  field("backend_tls.ca", "backendTls.ca", tlsKinds.pem),
  field("backend_tls.public_ca", "backendTls.publicCa", kinds.onOrOff),
  field("backend_tls.cert", "backendTls.cert", tlsKinds.pem),
  field("backend_tls.key", "backendTls.key", tlsKinds.pem),
  field("status.bind", "status.bind", kinds.address, ["status-bind", "Address of the status server [127.0.0.1]"]),
  field("status.port", "status.port", kinds.port, ["status-port", "Port of the status server [8082]"]),
  field("status.http", "status.http", kinds.onOrOff),
  field("status.health_only", "status.healthOnly", kinds.onOrOff),
  field("status.user", "status.user", kinds.user, ["status-user", "User for the status server"]),
  field("status.password", "status.password", kinds.password, ["status-password", "That user's password"]),
  field("status.announce_password", "status.announcePassword", kinds.onOrOff),
  field("status.routes_port", "status.routesPort", kinds.port),
  field("status.tls_port", "status.tlsPort", kinds.port),
  field("status.tls_cert", "status.tlsCert", tlsKinds.pem),
  field("status.tls_key", "status.tlsKey", tlsKinds.pem),
  field("metrics.max_routes", "metrics.maxRoutes", kinds.integer(0, 10_000)),
  field("routes", "routes", routeKinds.routes, ["route", "URI=TARGET, a route that never expires; repeatable"]),
  field("trusted_proxies", "proxy.trustedProxies", rangesOrNone, [
    "trusted-proxy",
    "Address or range whose X-Forwarded-* fields are believed; repeatable",
  ]),
  field("proxy_protocol", "proxy.proxyProtocol", rangesOrNone, [
    "proxy-protocol",
    "Address or range whose connections must start with a PROXY header; repeatable",
  ]),
  field(
    "forwarded_client_cert",
    "proxy.forwardedClientCert",
    kinds.choice("auto", "always_forward", "forward", "sanitize_set"),
  ),
  field("forwarded_proto", "proxy.forwardedProto", kinds.choice("auto", "sanitize", "https")),
  field("access.allow", "proxy.access.allow", kinds.ranges),
  field("access.deny", "proxy.access.deny", kinds.ranges),
  field("access.use_forwarded_for", "proxy.access.useForwardedFor", kinds.onOrOff),
  field("sticky.cookies", "proxy.sticky.cookies", proxyKinds.cookieNames),
  field("sticky.by_address", "proxy.sticky.byAddress", kinds.onOrOff),
  field("sticky.secure", "proxy.sticky.secure", kinds.onOrOff),
  field("sticky.negotiate", "proxy.sticky.negotiate", kinds.onOrOff),
  field("tracing.b3", "proxy.tracing.b3", kinds.onOrOff),
  field("tracing.w3c", "proxy.tracing.w3c", kinds.onOrOff),
  field("tracing.w3c_tenant", "proxy.tracing.w3cTenant", proxyKinds.tenant),
  field("tracing.key", "proxy.tracing.key", kinds.password),
  field("route_services.secret", "proxy.routeServices.secret", kinds.password),
  field("route_services.previous_secret", "proxy.routeServices.previousSecret", kinds.password),
  field("route_services.timeout", "proxy.routeServices.timeout", timeout),
  field("route_services.recommend_https", "proxy.routeServices.recommendHttps", kinds.onOrOff),
  field("route_services.strict", "proxy.routeServices.strict", kinds.onOrOff),
  field("route_services.hairpin", "proxy.routeServices.hairpin", kinds.onOrOff),
  field("route_services.websockets", "proxy.routeServices.webSockets", kinds.onOrOff),
  field("route_services.attempts", "proxy.routeServices.attempts", kinds.integer(1, 100)),
  field("route_services.verify", "proxy.routeServices.verify", kinds.onOrOff),
  field("route_services.cert", "backendTls.serviceCert", tlsKinds.pem),
  field("route_services.key", "backendTls.serviceKey", tlsKinds.pem),
  field("keep_headers", "proxy.keepHeaders", proxyKinds.keptFields),
  field("request_headers.remove", "proxy.requestHeaders.remove", proxyKinds.removedFields),
  field("request_headers.set", "proxy.requestHeaders.set", proxyKinds.fieldList),
  field("request_headers.add", "proxy.requestHeaders.add", proxyKinds.fieldList),
  field("response_headers.remove", "proxy.responseHeaders.remove", proxyKinds.removedFields),
  field("response_headers.set", "proxy.responseHeaders.set", proxyKinds.fieldList),
  field("response_headers.add", "proxy.responseHeaders.add", proxyKinds.fieldList),
  field("gzip.enabled", "proxy.gzip.enabled", kinds.onOrOff),
  field("gzip.level", "proxy.gzip.level", kinds.integer(1, 9)),
  field("gzip.min_length", "proxy.gzip.minLength", kinds.size(0)),
  field("gzip.types", "proxy.gzip.types", proxyKinds.mediaTypes),
  field("error_pages", "proxy.errorPages", proxyKinds.errorPages),
  field("probe.user_agent", "proxy.probe.userAgent", proxyKinds.userAgent),
  field("probe.hostless", "proxy.probe.hostless", kinds.onOrOff),
  field("strip_host_port", "proxy.stripHostPort", kinds.onOrOff),
  field("refuse_client_host", "proxy.refuseClientHost", kinds.onOrOff),
  field("timeout_status", "proxy.timeoutStatus", kinds.integer(502, 504)),
  field("http2", "proxy.http2", kinds.onOrOff, ["no-http2", "Do not serve HTTP/2"]),
  field("http2_websockets", "proxy.http2WebSockets", kinds.onOrOff),
  field("spdy", "proxy.spdy", kinds.onOrOff, ["no-spdy", "Do not serve SPDY"]),
  field("balancing", "proxy.balancing", kinds.balancing, [
    "balancing",
    "round-robin or least-connection [round-robin]",
  ]),
  field("attempts", "proxy.attempts", kinds.integer(1, 100)),
  field("rest", "proxy.rest", wait),
  field("idle_connections", "proxy.idleConnections", kinds.integer(0, 1_000_000)),
  field("source_addresses", "proxy.sourceAddresses", kinds.orNone(kinds.listOf(kinds.address))),
  field("slow_start", "proxy.slowStart", wait),
  field("limits.request_head", "proxy.limits.requestHead", headSize),
  field("limits.request_fields", "proxy.limits.requestFields", kinds.integer(1, 65_535)),
  field("limits.response_head", "proxy.limits.responseHead", headSize),
  field("limits.response_fields", "proxy.limits.responseFields", countOrNone),
  field("limits.streams", "proxy.limits.streams", kinds.integer(1, 65_535)),
  field("limits.control_frames", "proxy.limits.controlFrames", count),
  field("limits.spdy_connections", "proxy.limits.spdyConnections", count),
  field("limits.request_body", "proxy.limits.requestBody", proxyKinds.bodyLimit),
  field("limits.endpoint_requests", "proxy.limits.endpointRequests", kinds.integer(0, 1_000_000)),
  field("limits.client_connections", "proxy.limits.clientConnections", countOrNone),
  field("limits.client_rate", "proxy.limits.clientRate", countOrNone),
  field("limits.client_burst", "proxy.limits.clientBurst", countOrNone),
  field("limits.route_connections", "proxy.limits.routeConnections", countOrNone),
  field("limits.route_rate", "proxy.limits.routeRate", countOrNone),
  field("limits.route_burst", "proxy.limits.routeBurst", countOrNone),
  field("timeouts.request_head", "proxy.timeouts.requestHead", timeout),
  field("timeouts.client", "proxy.timeouts.client", timeout),
  field("timeouts.half_closed", "proxy.timeouts.halfClosed", timeout),
  field("timeouts.client_idle", "proxy.timeouts.clientIdle", timeout),
  field("timeouts.connect", "proxy.timeouts.connect", timeout),
  field("timeouts.backend_handshake", "proxy.timeouts.backendHandshake", wait),
  field("timeouts.attempt", "proxy.timeouts.attempt", proxyKinds.timeLimit),
  field("timeouts.attempt_http1", "proxy.timeouts.attemptHttp1", proxyKinds.timeLimit),
  field("timeouts.attempt_http2", "proxy.timeouts.attemptHttp2", proxyKinds.timeLimit),
  field("timeouts.response", "proxy.timeouts.response", timeout),
  field("timeouts.backend_idle", "proxy.timeouts.backendIdle", timeout),
  field("timeouts.next_endpoint", "proxy.timeouts.nextEndpoint", wait),
];

export const FIELD_BY_KEY = new Map(FIELDS.map((one) => [one.key, one]));

export function variableName(name: string): string {
  return `ROUTER2G_${name.toUpperCase().replace(/[.-]/g, "_")}`;
}

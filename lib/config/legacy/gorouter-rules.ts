// The keys of gorouter.yml that take more than a new name.
import * as z from "zod";
import { formatAddress } from "../../routing/changes.js";
import { appPort, choice, host, integer, password } from "../kinds.js";
import { isRoutersOwn } from "../proxy-kinds.js";
import { literalHeader } from "../placeholders.js";
import { DEFAULT_PROXY_SETTINGS, EXTRA_LOG_FIELDS } from "../settings.js";
import { pem } from "../tls-kinds.js";
import { parseDuration } from "../units.js";
import { isNegative, LONGEST_WAIT, millisecondsOf, sectionsReader } from "./rules.js";
import type { KeyRule, Translation } from "./translation.js";

const MOST_ATTEMPTS = 100;

const text = z.string({
  error: "a name or a value is missing, or is not text\nWrite it as {name: NAME, value: TEXT}.",
});
const readHeaderList = sectionsReader("a header", "{name, value}", () => ({ name: text, value: text.default("") }));

const readPairs = sectionsReader("a certificate", "{cert_chain, private_key}", (folder) => ({
  cert_chain: pem.schema(folder),
  private_key: pem.schema(folder),
}));

const readServers = sectionsReader("a NATS server", "{hostname, port}", (folder) => ({
  hostname: host.schema(folder).optional(),
  port: appPort.schema(folder).default(4222),
  // Earlier releases had these for each server.
  host: host.schema(folder).optional(),
  user: z.literal("").or(password.schema(folder)).optional(),
  pass: z.literal("").or(password.schema(folder)).optional(),
}));

/** For a key whose 0, or less, asks for the default. */
export function unlessZero(setting: string): KeyRule {
  return (old, key) => {
    if (!isNegative(old, key) && parseDuration(String(old.raw(key))) !== 0) old.copy(key, setting);
  };
}

export function workers(old: Translation, key: string): void {
  old.copy(key, "workers", /^(?:-1|0)$/.test(String(old.raw(key))) ? "auto" : undefined);
}

export function needCertificate(old: Translation, key: string): void {
  const listed = [old.raw("tls_pem") ?? [], old.raw("ssl_cert_path") ?? []].flat();
  if (old.isOn(key) && listed.length === 0) old.note(key, "has no tls_pem, so TLS needs --tls-cert (tls.cert)");
}

export function certificates(old: Translation, key: string): void {
  const pairs = readPairs(old, key).map(({ cert_chain, private_key }) => ({ cert: cert_chain, key: private_key }));
  old.copy(key, "tls.certificates", pairs);
}

export function minVersion(old: Translation, key: string): void {
  if (/^TLSv1\.[01]$/i.test(String(old.raw(key)))) old.ignore(key, "nothing below TLS 1.2 is served");
  else old.copy(key, "tls.min_version");
}

export function http2(old: Translation, key: string): void {
  old.copy(key, "http2");
  if (!old.isOn(key)) old.imply(key, "bus.backend_http2", "never");
}

export function maxVersion(old: Translation, key: string): void {
  if (old.read(key, choice("TLSv1.2", "TLSv1.3")) === "TLSv1.2") old.ignore(key, "TLS 1.3 is always served too");
}

/** For PEM text, or a list of it. */
export function authorities(setting: string): (old: Translation, key: string) => void {
  return (old, key) => {
    const members = [old.raw(key)].flat().filter((member) => (typeof member === "string" ? member.trim() : member));
    if (members.length === 0) return;
    old.copy(key, setting, members.map((member) => old.read(key, pem, member)).join("\n"));
  };
}

export function clientAuth(old: Translation, key: string): void {
  old.copy(key, "tls.client_auth");
  old.imply(key, "tls.client_public_ca", "on");
  // Before there was a key for clients' authorities, those of backends served for both.
  const source = old.has("client_ca_certs") || old.has("only_trust_client_ca_certs") ? "client_ca_certs" : "ca_certs";
  if (old.has(source)) authorities("tls.client_ca")(old, source);
}

export function refuseSubjectRules(old: Translation, key: string): void {
  if (!old.isOn(key)) return;
  old.refuse(
    key,
    "router2g cannot check the subjects of clients' certificates, and would let in more clients\n" +
      "Turn this off once client_ca_certs holds only authorities whose every certificate may come in.",
  );
}

export function natsServers(old: Translation, key: string): void {
  const servers = readServers(old, key);
  if (servers.length === 0) return;
  const urls = servers.map((one) => `nats://${formatAddress(one.hostname ?? one.host ?? "localhost", one.port)}`);
  old.copy(key, "nats", urls);
  const [{ user, pass }] = servers;
  if (user) old.copy(key, "bus.user", user);
  if (pass) old.copy(key, "bus.password", pass);
}

export function staleThreshold(old: Translation, key: string): void {
  // gorouter raises it to the interval at which apps are asked to register.
  const delay = "start_response_delay_interval";
  const ttl = Math.max(millisecondsOf(old, key), old.has(delay) ? millisecondsOf(old, delay) : 0);
  old.copy(key, "route_ttl", `${ttl || 5000}ms`);
  old.imply(key, "rest", `${ttl / 4}ms`);
}

export function pruneInterval(old: Translation, key: string): void {
  if (millisecondsOf(old, key) === 0) old.copy(key, "route_ttl", LONGEST_WAIT);
  else old.ignore(key, "a registration goes as soon as it is stale");
}

export function startDelay(old: Translation, key: string): void {
  old.copy(key, "warmup");
  if (millisecondsOf(old, key) > 0) old.copy(key, "bus.heartbeat");
}

export function endpointTimeout(old: Translation, key: string): void {
  const limit = millisecondsOf(old, key);
  old.copy(key, "timeouts.attempt", `${limit}ms`);
  if (limit > 0) old.imply(key, "drain_timeout");
  allowSilence(old, key, limit);
}

/** 0 leaves the limit to endpoint_timeout, and less means none. */
export function protocolTimeout(setting: string): KeyRule {
  return (old, key) => {
    const limit = millisecondsOf(old, key);
    if (limit === 0 && !isNegative(old, key)) return;
    old.copy(key, setting, `${limit}ms`);
    allowSilence(old, key, limit);
  };
}

/** gorouter has no second limit to cut a long wait short. */
function allowSilence(old: Translation, key: string, limit: number): void {
  const allowed = (old.implied.get("timeouts.response")?.value ?? DEFAULT_PROXY_SETTINGS.timeouts.response) as number;
  if (limit === 0) old.imply(key, "timeouts.response", LONGEST_WAIT);
  else if (limit > allowed) old.imply(key, "timeouts.response");
}

export function zonePreference(old: Translation, key: string): void {
  old.copy(key, "prefer_zone", String(old.read(key, choice("none", "locally-optimistic")) !== "none"));
}

export function keepAlives(old: Translation, key: string): void {
  if (old.isOn(key)) old.copy(key, "idle_connections", "0");
  else old.imply(key, "idle_connections", "2");
}

export function idleConnections(old: Translation, key: string): void {
  const isKept = old.has("disable_keep_alives") && !old.isOn("disable_keep_alives");
  if (!isKept) old.ignore(key, "no connection is kept until disable_keep_alives is false");
  else if (old.read(key, integer(0, 1_000_000)) > 0) old.copy(key, "idle_connections");
}

/** The releases whose templates could write 0 took it for no limit. */
export function attempts(setting: string): KeyRule {
  return (old, key) => {
    const asked = old.read(key, integer(0, 1_000_000));
    old.copy(key, setting, String(Math.min(asked || MOST_ATTEMPTS, MOST_ATTEMPTS)));
  };
}

function readHeaders(old: Translation, key: string): { name: string; value: string }[] {
  const headers = readHeaderList(old, key);
  for (const { name } of headers) {
    if (isRoutersOwn(name)) old.note(key, `has ${name}, which is ignored: the router writes that header itself`);
  }
  return headers.filter(({ name }) => !isRoutersOwn(name));
}

export function addedHeaders(old: Translation, key: string): void {
  const fields = new Map<string, string[]>();
  for (const { name, value } of readHeaders(old, key))
    fields.set(name, [...(fields.get(name) ?? []), literalHeader(value)]);
  old.copy(key, "response_headers.add", Object.fromEntries(fields));
}

export function removedHeaders(old: Translation, key: string): void {
  const names = readHeaders(old, key).map(({ name }) => name);
  old.copy(key, "response_headers.remove", names);
}

const SERVICES_OFF = "route services are off without route_services_secret";

function hasServices(old: Translation): boolean {
  return old.has("route_services_secret") || old.has("route_service_secret");
}

export function previousSecret(old: Translation, key: string): void {
  if (hasServices(old)) old.copy(key, "route_services.previous_secret");
  else old.ignore(key, SERVICES_OFF);
}

export function signatureTimeout(old: Translation, key: string): void {
  if (millisecondsOf(old, key) > 0) return old.copy(key, "route_services.timeout");
  if (!hasServices(old)) return old.ignore(key, SERVICES_OFF);
  old.copy(key, "route_services.timeout", "1ms");
  old.note(key, "is 0, so a request that comes back from a route service has expired");
}

/** To serve every service from the table would reach routes that the list was there to keep from them. */
export function hairpinAllowlist(old: Translation, key: string): void {
  if (!old.isOn("route_services_hairpinning") || [old.raw(key)].flat().length === 0) return;
  old.copy(key, "route_services.hairpin", "off");
  old.ignore(key, "router2g has no such list, so hairpinning is off and every service is reached by its URL");
}

export function plainStatusPort(old: Translation, key: string): void {
  old.copy(key, "status.http");
  if (old.isOn(key) || old.has("status.tls.certificate")) return;
  old.refuse(
    key,
    "no port would answer health checks\nSet status.tls.certificate and status.tls.key, or turn this on.",
  );
}

export function deprecatedEndpoints(old: Translation, key: string): void {
  const plainPort = "status.enable_nontls_health_checks";
  const areServed = old.isOn(key) && (!old.has(plainPort) || old.isOn(plainPort));
  old.copy(key, "component.announce", String(areServed));
  old.copy(key, "status.health_only", String(!areServed));
}

export function statusTlsPort(old: Translation, key: string): void {
  if (old.has("status.tls.certificate")) old.copy(key, "status.tls_port");
  else old.ignore(key, "there is no status.tls.certificate");
}

export function statusCertificate(old: Translation, key: string): void {
  old.copy(key, "status.tls_cert");
  old.imply(key, "status.tls_port", "8443");
}

export function attemptsDetails(old: Translation, key: string): void {
  const fields = EXTRA_LOG_FIELDS.filter((name) => name !== "local_address");
  if (old.isOn(key)) old.imply(key, "log.fields", fields);
}

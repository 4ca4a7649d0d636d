import { UsageError } from "../ipc/failure.js";
import { MASK } from "./addresses.js";
import type { Layer } from "./layers.js";
import type { Settings } from "./router-settings.js";
import { YEAR } from "./tls-kinds.js";

/** Refuses settings that cannot hold together, and returns warnings of those that are probably not what was meant. */
export function checkSettings(settings: Settings, given: Layer): string[] {
  checkPairs(given);
  checkPorts(settings);
  checkRedirect(settings, given);
  return doubts(settings, given);
}

function checkPairs(given: Layer): void {
  const needs = (key: string, other: string, complaint: string): void => {
    const one = given.get(key);
    if (one && !given.has(other)) throw new UsageError(`${one.origin}: ${complaint}`);
  };
  needs("tls.key", "tls.cert", "there is a key but no certificate\nSet --tls-cert (tls.cert) too.");
  needs("backend_tls.key", "backend_tls.cert", "there is a key but no certificate\nSet backend_tls.cert too.");
  if (given.get("tls.client_auth")?.value !== "none") {
    needs("tls.client_auth", "tls.client_ca", "there is no authority to check clients against\nSet tls.client_ca too.");
  }
  needs("status.password", "status.user", "there is a password but no user\nSet --status-user (status.user) too.");
  needs(
    "status.user",
    "status.password",
    "there is a user but no password\nSet --status-password (status.password, in quotes) too.",
  );
}

function checkPorts({ bind, port, tls, status }: Settings): void {
  const listeners = [
    { name: "--port (port)", bind, port },
    ...(tls ? [{ name: "--tls-port (tls.port)", bind, port: tls.port }] : []),
    { name: "--status-port (status.port)", bind: status.bind, port: status.port },
  ];
  const covers = (a: string | null, b: string | null): boolean =>
    a === b || a === null || a === "::" || (a === "0.0.0.0" && !b?.includes(":"));
  for (const [index, one] of listeners.entries()) {
    const twin = listeners
      .slice(index + 1)
      .find((other) => other.port === one.port && (covers(one.bind, other.bind) || covers(other.bind, one.bind)));
    if (twin && one.port !== 0) {
      throw new UsageError(`${one.name} and ${twin.name} are both ${one.port}\nGive each a port of its own.`);
    }
  }
}

function seesHttps({ tls, proxy }: Settings): boolean {
  return tls !== null || proxy.trustedProxies.length > 0;
}

function checkRedirect(settings: Settings, given: Layer): void {
  if (!settings.https.redirect || seesHttps(settings)) return;
  throw new UsageError(
    `${given.get("tls.redirect")?.origin}: no request can arrive over HTTPS, so all would be redirected for ever\n` +
      "Set a certificate, or name the proxy that ends TLS in trusted_proxies.",
  );
}

function doubts(settings: Settings, given: Layer): string[] {
  const warnings: string[] = [];
  const warn = (key: string, text: string): void => void warnings.push(`${given.get(key)?.origin}: ${text}`);
  const masked = `${MASK} is what config check prints in place of a secret; put the secret back`;
  const { tls, https } = settings;
  const idle = ["tls.port", "tls.min_version", "tls.ciphers", "tls.client_auth"].find((key) => given.has(key));
  if (idle && !tls) warn(idle, "TLS stays off until --tls-cert (tls.cert) is set");
  if (tls?.clientCa && !given.has("tls.client_auth")) {
    warn("tls.client_ca", "no client is asked for a certificate until tls.client_auth is request or require");
  }
  if (https.hsts !== "off" && !seesHttps(settings)) {
    warn("tls.hsts", "it is sent only over HTTPS, which needs a certificate or trusted_proxies");
  }
  if (https.hstsSubdomains && https.hsts === "off")
    warn("tls.hsts_subdomains", "this does nothing until tls.hsts is set");
  if (https.hstsPreload && (https.hsts === "off" || https.hsts < YEAR || !https.hstsSubdomains)) {
    warn("tls.hsts_preload", "browsers preload only with tls.hsts_subdomains, and a tls.hsts of 365d or more");
  }
  if (settings.status.password === MASK) warn("status.password", masked);
  if (settings.nats.some((url) => url.includes(`${MASK}@`))) warn("nats", masked);
  return warnings;
}

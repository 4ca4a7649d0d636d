import { setImmediate as nextTurn } from "node:timers/promises";
import { rootCertificates } from "node:tls";
import { UsageError } from "../base/errors.js";
import { reportProgress } from "../base/progress.js";
import { dateWarnings, type Validity, validityOf } from "./dates.js";
import { type DirectoryOptions, loadDirectory } from "./directory.js";
import { loadAuthorities, loadCertificate, type LoadedCertificate, namesOf } from "./certificate.js";
import { chooseCiphers } from "../config/ciphers.js";
import type { Origins } from "../config/layers.js";
import { checkForNativeTransport } from "./native-keys.js";
import { isPemText } from "../config/pem.js";
import type { Settings, TlsSettings } from "../config/router-settings.js";
import type { BackendTls, Cipher, ServerTls, TlsIdentity } from "../config/tls-settings.js";

type ServedCertificate = TlsIdentity & { names: string[] };

/** What the files that the settings name held when they were read. Plain data that survives JSON. */
export interface LoadedTls {
  server: (ServerTls & { certificates: ServedCertificate[] }) | null;
  backend: BackendTls;
  /** Those of the served certificates come first, in their order. */
  validities: Validity[];
}

/**
 * Reads and checks every certificate, key and authority. Throws `UsageError`. Each takes milliseconds, so it lets the
 * event loop turn between them: a master that reloads must go on answering health checks. Keys are held to
 * the native transport's limits only if `settings` name it, so settle "auto" first. `running` is what a reload replaces.
 */
export async function loadTls(
  settings: Settings,
  warnings: string[],
  origins: Origins = new Map(),
  running?: LoadedTls,
): Promise<LoadedTls> {
  const { tls, backendTls, bus, status } = settings;
  const check = settings.transport === "native" ? checkForNativeTransport : (): void => {};
  const served = tls ? await loadServed(tls, origins, { warnings, check, inUse: servedByFile(running) }) : [];
  const own = loadPair(backendTls, "backend_tls.", origins);
  const forServices = loadPair(
    { cert: backendTls.serviceCert, key: backendTls.serviceKey },
    "route_services.",
    origins,
  );
  for (const one of [own, forServices]) if (one) check(one);
  // The bus's client and the status server read theirs again, but a fault should show before anything starts.
  const others = [
    loadPair(bus, "bus.", origins),
    loadPair({ cert: status.tlsCert, key: status.tlsKey }, "status.tls_", origins),
  ];
  authorities(bus.ca, false, "bus.ca", origins);
  const validities = [...served, own, forServices, ...others].flatMap((one) => (one ? validityOf(one) : []));
  const loaded = {
    server: tls && serverTls(tls, served, warnings, origins),
    backend: {
      ca: backendTls.ca && authorities(backendTls.ca, backendTls.publicCa, "backend_tls.ca", origins),
      identity: own?.identity ?? null,
      ...(forServices && { serviceIdentity: forServices.identity }),
    },
    validities,
  };
  for (const warning of dateWarnings(validities)) warnings.push(warning);
  return loaded;
}

/** The files that `loadTls` reads, but for those of the directory. */
export function tlsFiles({ tls, backendTls, bus, status }: Settings): string[] {
  const pairs = [backendTls, bus, ...(tls ? [tls, ...tls.certificates] : [])].flatMap(({ cert, key }) => [cert, key]);
  const values = [
    ...pairs,
    backendTls.serviceCert,
    backendTls.serviceKey,
    status.tlsCert,
    status.tlsKey,
    backendTls.ca,
    bus.ca,
    tls?.clientCa,
  ];
  return values.flatMap((value) => (value && !isPemText(value) ? value : []));
}

function servedByFile(running: LoadedTls | undefined): Map<string, TlsIdentity> {
  const served = running?.server?.certificates.map(
    ({ chain, key }, at) => [running.validities[at].file, { chain, key }] as const,
  );
  return new Map(served);
}

function loadPair(
  { cert, key }: { cert: string | null; key: string | null },
  prefix: string,
  origins: Origins,
): LoadedCertificate | null {
  if (!cert || !key) return null;
  const certOrigin = origins.get(`${prefix}cert`) ?? `${prefix}cert`;
  return loadCertificate({ cert, key }, { cert: certOrigin, key: origins.get(`${prefix}key`) ?? certOrigin });
}

function authorities(ca: string | null, withPublic: boolean, key: string, origins: Origins): string {
  return (ca ? loadAuthorities(ca, origins.get(key) ?? key) : "") + (withPublic ? rootCertificates.join("\n") : "");
}

async function loadServed(tls: TlsSettings, origins: Origins, options: DirectoryOptions): Promise<LoadedCertificate[]> {
  const { certificates, directory } = tls;
  const first = loadPair(tls, "tls.", origins);
  const listed = first ? [first] : [];
  for (const [index, files] of certificates.entries()) {
    await nextTurn();
    const origin = `${origins.get("tls.certificates") ?? "tls.certificates"} (entry ${index + 1})`;
    listed.push(loadCertificate(files, { cert: origin, key: origin }));
    reportProgress("reading the certificates", index + 1, certificates.length);
  }
  for (const [index, one] of listed.entries()) {
    await nextTurn();
    options.check(one);
    reportProgress("checking the certificates", index + 1, listed.length);
  }
  const warnings: string[] = [];
  const all = [...listed, ...(directory ? await loadDirectory(directory, { ...options, warnings }) : [])];
  if (all.length === 0) {
    const mend = warnings.length > 0 ? warnings.join("\n") : "Put one there with its key, as NAME.crt and NAME.key.";
    throw new UsageError(`there is no certificate in ${directory} that can be served\n${mend}`);
  }
  for (const warning of warnings) options.warnings.push(warning);
  const seen = new Set<string>();
  return all.filter(({ leaf }) => !seen.has(leaf.fingerprint256) && seen.add(leaf.fingerprint256));
}

function serverTls(
  tls: TlsSettings,
  served: LoadedCertificate[],
  warnings: string[],
  origins: Origins,
): LoadedTls["server"] {
  const origin = origins.get("tls.ciphers") ?? "tls.ciphers";
  const ciphers = chooseCiphers(tls, warnings, origin);
  warnOfKeysLeftOut(served, ciphers, warnings, origin);
  const { clientAuth, clientCa, clientPublicCa } = tls;
  return {
    certificates: withNames(served),
    ciphers: ciphers.map(({ name }) => name),
    clientAuth:
      clientAuth !== "none" && (clientCa || clientPublicCa)
        ? { ca: authorities(clientCa, clientPublicCa, "tls.client_ca", origins), required: clientAuth === "require" }
        : null,
  };
}

/** A name that several hold goes to the one that lasts longest, so that a renewed certificate wins over the old one. */
function withNames(served: LoadedCertificate[], now = Date.now()): ServedCertificate[] {
  const entries = served.map((one) => ({ ...validityOf(one), names: namesOf(one.leaf), identity: one.identity }));
  const worth = ({ from, to }: Validity): number => (from > now ? 0 : to);
  const holders = new Map<string, Validity>();
  for (const entry of entries) {
    for (const name of entry.names) {
      const holder = holders.get(name);
      if (!holder || worth(entry) > worth(holder)) holders.set(name, entry);
    }
  }
  return entries.map((entry) => ({
    ...entry.identity,
    names: entry.names.filter((name) => holders.get(name) === entry),
  }));
}

function warnOfKeysLeftOut(served: LoadedCertificate[], ciphers: Cipher[], warnings: string[], origin: string): void {
  const suites = ciphers.filter(({ version }) => version === "1.2");
  for (const family of suites.length > 0 ? ["RSA", "ECDSA"] : []) {
    if (suites.some(({ name }) => name.includes(`-${family}-`))) continue;
    // In TLS 1.2 an Ed25519 key signs under the ECDSA suites.
    const stranded = served.filter(({ leaf }) => (leaf.publicKey.asymmetricKeyType === "rsa") === (family === "RSA"));
    if (stranded.length === 0) continue;
    const others = stranded.length > 1 ? ` and ${stranded.length - 1} more` : "";
    warnings.push(
      `${origin}: there is no ECDHE-${family} suite, so TLS 1.2 clients cannot use the certificate in ${stranded[0].file}${others}`,
    );
  }
}

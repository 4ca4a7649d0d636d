import { rootCertificates } from "node:tls";
import { dateWarnings, type Validity, validityOf } from "./dates.js";
import { checkForNativeTransport, loadAuthorities, loadCertificate, type LoadedCertificate } from "./certificate.js";
import { chooseCiphers } from "../config/ciphers.js";
import type { Origins } from "../config/layers.js";
import { isPemText } from "../config/pem.js";
import type { Settings, TlsSettings } from "../config/router-settings.js";
import type { BackendTls, Cipher, ServerTls, TlsIdentity } from "../config/tls-settings.js";
import { readServedFiles, type ServedFiles } from "./served-files.js";

/** What the files that the settings name held when they were read. Plain data that crosses between releases. */
export interface LoadedTls {
  /** `certificates` is empty, unless an earlier release wrote it. Then `validities` starts with theirs. */
  server: (ServerTls & { certificates: TlsIdentity[] }) | null;
  backend: BackendTls;
  /** Of the certificates that the TLS port does not serve. */
  validities: Validity[];
  saved?: SavedCertificates;
}

/** The served certificates, as a snapshot and what has changed since. `removed` and `first` are fingerprints. */
export interface SavedCertificates {
  snapshot: Snapshot | null;
  added: LoadedCertificate[];
  removed: string[];
  first: string | null;
}

/** A file in the state directory, and what opens it, in base64. */
export interface Snapshot {
  version: 1;
  name: string;
  key: string;
  tag: string;
}

/**
 * Reads and checks every certificate, key and authority. Throws `UsageError`. Keys are held to the native transport's
 * limits only if `settings` name it, so settle "auto" first. `running` is what a reload replaces.
 */
export async function loadTls(
  settings: Settings,
  warnings: string[],
  origins: Origins = new Map(),
  running?: ServedFiles,
): Promise<LoadedTls & { served: Required<ServedFiles> }> {
  const { tls, backendTls, bus, status } = settings;
  const check = settings.transport === "native" ? checkForNativeTransport : (): void => {};
  const served = await readServedFiles(settings, { warnings, origins, running });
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
  authorities(settings.acme.ca, false, "acme.ca", origins);
  const validities = [own, forServices, ...others].flatMap((one) => (one ? validityOf(one) : []));
  const loaded = {
    server: tls && serverTls(tls, served.certificates, warnings, origins),
    backend: {
      ca: backendTls.ca && authorities(backendTls.ca, backendTls.publicCa, "backend_tls.ca", origins),
      identity: own?.identity ?? null,
      ...(forServices && { serviceIdentity: forServices.identity }),
    },
    validities,
    served,
  };
  for (const warning of dateWarnings([...served.certificates.map(validityOf), ...validities])) warnings.push(warning);
  return loaded;
}

/** The files that `loadTls` reads, but for those of the directory. */
export function tlsFiles({ tls, backendTls, bus, status, acme }: Settings): string[] {
  const pairs = [backendTls, bus, ...(tls ? [tls, ...tls.certificates] : [])].flatMap(({ cert, key }) => [cert, key]);
  const values = [
    ...pairs,
    backendTls.serviceCert,
    backendTls.serviceKey,
    status.tlsCert,
    status.tlsKey,
    backendTls.ca,
    bus.ca,
    acme.ca,
    tls?.clientCa,
  ];
  return values.flatMap((value) => (value && !isPemText(value) ? value : []));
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
    certificates: [],
    ciphers: ciphers.map(({ name }) => name),
    clientAuth:
      clientAuth !== "none" && (clientCa || clientPublicCa)
        ? { ca: authorities(clientCa, clientPublicCa, "tls.client_ca", origins), required: clientAuth === "require" }
        : null,
  };
}

function warnOfKeysLeftOut(served: LoadedCertificate[], ciphers: Cipher[], warnings: string[], origin: string): void {
  const suites = ciphers.filter(({ version }) => version === "1.2");
  for (const family of suites.length > 0 ? ["RSA", "ECDSA"] : []) {
    if (suites.some(({ name }) => name.includes(`-${family}-`))) continue;
    // In TLS 1.2 an Ed25519 key signs under the ECDSA suites.
    const stranded = served.filter(({ isRsa }) => isRsa === (family === "RSA"));
    if (stranded.length === 0) continue;
    const others = stranded.length > 1 ? ` and ${stranded.length - 1} more` : "";
    warnings.push(
      `${origin}: there is no ECDHE-${family} suite, so TLS 1.2 clients cannot use the certificate in ${stranded[0].file}${others}`,
    );
  }
}

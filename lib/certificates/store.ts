import { wildcardOver } from "../base/wildcard.js";
import { type CertificateChange, FALLBACK_NAME, type TlsIdentity } from "../config/tls-settings.js";
import { fromPem } from "./der.js";
import { type CertificateFacts, parseX509 } from "./x509.js";

export interface StoredCertificate extends CertificateFacts {
  id: string;
  source: "file" | "acme";
  /** The file, or the authority's directory URL. */
  origin: string;
  identity: TlsIdentity;
}

/** `names` may now get another certificate, or none. `FALLBACK_NAME` among them stands for the fallback. */
export type StoreListener = (names: readonly string[]) => void;

/** Of the first certificate in the chain. Throws if that is malformed. */
export function describeCertificate({ chain }: Pick<TlsIdentity, "chain">): CertificateFacts {
  const { names, notBefore, notAfter, issuer } = parseX509(fromPem(chain)[0]);
  return { names, notBefore, notAfter, issuer };
}

/** Every certificate that the TLS port may serve, from any source, and which of them each name gets. */
export class CertificateStore {
  private readonly byId = new Map<string, StoredCertificate>();
  private readonly holders = new Map<string, StoredCertificate[]>();
  private readonly listeners: StoreListener[] = [];
  private fallbackId: string | null = null;

  get size(): number {
    return this.byId.size;
  }

  /** For a client that names no server, or one that no certificate holds. With none, its handshake fails. */
  get fallback(): StoredCertificate | null {
    return (this.fallbackId !== null && this.byId.get(this.fallbackId)) || null;
  }

  setFallback(id: string | null): void {
    if (id === this.fallbackId) return;
    this.fallbackId = id;
    this.announce([FALLBACK_NAME]);
  }

  /** Adds a certificate, or replaces the one with its id. */
  put(certificate: StoredCertificate): void {
    const { id, names } = certificate;
    const formerNames = this.unlist(id);
    this.byId.set(id, certificate);
    for (const name of names) this.holders.set(name, (this.holders.get(name) ?? []).concat(certificate));
    this.announce([...formerNames, ...names, ...(id === this.fallbackId ? [FALLBACK_NAME] : [])]);
  }

  remove(id: string): void {
    const names = this.unlist(id);
    if (this.byId.delete(id)) this.announce(id === this.fallbackId ? [...names, FALLBACK_NAME] : names);
  }

  get(id: string): StoredCertificate | null {
    return this.byId.get(id) ?? null;
  }

  all(): StoredCertificate[] {
    return [...this.byId.values()];
  }

  /** By exact name, then by wildcard. Never the fallback. */
  find(name: string): StoredCertificate | null {
    const [exact, wildcard] = lookupKeys(name);
    return this.servedAs(exact) ?? this.servedAs(wildcard);
  }

  /** One that has expired covers nothing. */
  coveredByFile(name: string): boolean {
    const covers = ({ source, notAfter }: StoredCertificate): boolean => source === "file" && notAfter > Date.now();
    return lookupKeys(name).some((key) => this.holders.get(key)?.some(covers));
  }

  onChange(listener: StoreListener): void {
    this.listeners.push(listener);
  }

  /** Every name that a worker must know. The iterator follows later changes. */
  *names(): Iterable<string> {
    if (this.fallback) yield FALLBACK_NAME;
    yield* this.holders.keys();
  }

  /** What makes a worker serve these names as the store now does. */
  changesFor(names: Iterable<string>): CertificateChange[] {
    const changes = new Map<StoredCertificate | null, CertificateChange>();
    for (const name of names) {
      const served = name === FALLBACK_NAME ? this.fallback : this.servedAs(name);
      const change = changes.get(served) ?? { names: [], identity: served?.identity ?? null };
      change.names.push(name);
      changes.set(served, change);
    }
    return [...changes.values()];
  }

  /** The one that lasts longest, so that a renewed certificate wins over the old one once it is valid. */
  private servedAs(name: string): StoredCertificate | null {
    const now = Date.now();
    const worth = ({ notBefore, notAfter }: StoredCertificate): number => (notBefore > now ? 0 : notAfter);
    return this.holders.get(name)?.reduce((best, other) => (worth(other) > worth(best) ? other : best)) ?? null;
  }

  private unlist(id: string): string[] {
    const names = this.byId.get(id)?.names ?? [];
    for (const name of names) {
      const others = this.holders.get(name)?.filter((holder) => holder.id !== id) ?? [];
      if (others.length > 0) this.holders.set(name, others);
      else this.holders.delete(name);
    }
    return names;
  }

  private announce(names: string[]): void {
    for (const listener of this.listeners) listener(names);
  }
}

function lookupKeys(name: string): [exact: string, wildcard: string] {
  const exact = name.toLowerCase().replace(/\.$/, "");
  return [exact, wildcardOver(exact)];
}

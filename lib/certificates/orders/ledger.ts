import { messageOf } from "../../base/errors.js";
import { BoundedWarning, type Log } from "../../base/log.js";
import type { CertificateStore } from "../store.js";
import { Budget } from "./budget.js";
import type { Peers } from "./peers.js";
import { RecordFiles, sha256 } from "./record-files.js";
import {
  type CertificateFacts,
  NO_ORDERS,
  type OrderRecord,
  RECORD_KINDS,
  type RecordKind,
  type Records,
  RECORDS,
  WEEK,
} from "./records.js";

type AnyRecord = Records[RecordKind];
type Unstamped<Kind extends RecordKind> = Omit<Records[Kind], "updatedAt">;

export interface LedgerParts {
  folder: string;
  store: CertificateStore;
  peers: Peers;
  log: Log;
  now(): number;
}

export function accountName(directory: string): string {
  return sha256(directory).slice(0, 16);
}

const idOf = (name: string): string => `acme:${name}`;

/**
 * Accounts, certificates and the history of orders, kept the same in memory, in the store, on the disk and on other
 * routers. Only the holder of a name's lease writes its records, so the later of two is the true one.
 */
export class Ledger {
  readonly accounts = new Map<string, Records["account"]>();
  readonly certificates = new Map<string, CertificateFacts>();
  readonly orders = new Map<string, OrderRecord>();
  readonly budget = new Budget();
  readonly files: RecordFiles;
  private readonly schemas = RECORDS.unwrap().shape;
  private readonly unshared: BoundedWarning;
  private isClosed = false;

  constructor(private readonly parts: LedgerParts) {
    this.files = new RecordFiles(parts.folder, parts.log);
    this.unshared = new BoundedWarning(parts.log, "cannot share an ACME record with other routers");
  }

  /** `onNews` hears of each name that another router has changed. */
  open(onNews: (name: string) => void): void {
    this.files.load((key, value) => {
      const parsed = this.parse(key, value);
      if (!parsed) return false;
      this.apply(...parsed);
      // It may be from before this router joined the others.
      void this.share(key, parsed[2]);
      return true;
    });
    this.parts.peers.onRecord((key, value) => {
      // A deletion is ignored: each router forgets a record by its own routes and clock.
      const parsed = this.isClosed ? null : this.parse(key, value);
      if (!parsed) return;
      const [kind, name, record] = parsed;
      const ownAt = this.updatedAt(kind, name);
      if (record.updatedAt < ownAt) void this.share(key, this.recordOf(kind, name));
      if (record.updatedAt <= ownAt) return;
      this.apply(kind, name, record);
      this.files.save(key, record);
      onNews(name);
    });
  }

  /** Leaves the files to the next master. */
  close(): void {
    this.files.flush();
    this.isClosed = true;
  }

  orderOf(name: string): OrderRecord {
    return this.orders.get(name) ?? NO_ORDERS;
  }

  chainOf(name: string): string | null {
    return this.parts.store.get(idOf(name))?.identity.chain ?? null;
  }

  /** Takes effect at once, even if the disk refuses it: see `files.trouble`. Settles when other routers can have it. */
  async put<Kind extends RecordKind>(kind: Kind, name: string, fields: Unstamped<Kind>): Promise<void> {
    if (this.isClosed) return;
    const updatedAt = Math.max(this.parts.now(), this.updatedAt(kind, name) + 1);
    const record = { ...fields, updatedAt } as Records[Kind];
    this.apply(kind, name, record);
    this.files.save(`${kind}/${name}`, record);
    await this.share(`${kind}/${name}`, record);
  }

  amend(name: string, change: Partial<OrderRecord>): Promise<void> {
    const record = { ...this.orderOf(name), ...change };
    const attempts = record.attempts.filter(({ at }) => at > this.parts.now() - WEEK);
    return this.put("order", name, { ...record, attempts });
  }

  forgetCertificate(name: string): void {
    this.certificates.delete(name);
    this.parts.store.remove(idOf(name));
    this.files.save(`certificate/${name}`, null);
  }

  /** Deletes what no route needs and no limit counts any more. */
  prune(isWanted: (name: string) => boolean): void {
    const now = this.parts.now();
    for (const [name, { notAfter }] of this.certificates) {
      if (notAfter > now || isWanted(name)) continue;
      this.forgetCertificate(name);
      void this.share(`certificate/${name}`, null);
      this.parts.log.info({ name }, "deleted an expired certificate that no route needs");
    }
    for (const [name, record] of this.orders) {
      if (record.updatedAt > now - WEEK || this.certificates.has(name) || isWanted(name)) continue;
      this.budget.replace(record, NO_ORDERS);
      this.orders.delete(name);
      this.files.save(`order/${name}`, null);
      void this.share(`order/${name}`, null);
    }
  }

  private share(key: string, record: AnyRecord | null): Promise<void> {
    return this.parts.peers
      .publish(key, record)
      .catch((error: unknown) => this.unshared.warn({ record: key, cause: messageOf(error) }));
  }

  private recordOf(kind: RecordKind, name: string): AnyRecord {
    const identity = kind === "certificate" ? this.parts.store.get(idOf(name))?.identity : undefined;
    return { ...this[`${kind}s`].get(name), ...identity } as AnyRecord;
  }

  private updatedAt(kind: RecordKind, name: string): number {
    return this[`${kind}s`].get(name)?.updatedAt ?? 0;
  }

  private parse(key: string, value: unknown): [RecordKind, string, AnyRecord] | null {
    const [prefix, name] = key.split("/");
    const kind = RECORD_KINDS.find((one) => one === prefix);
    const record = kind && name ? this.schemas[kind].safeParse(value).data : undefined;
    return kind && record ? [kind, name, record] : null;
  }

  private apply(kind: RecordKind, name: string, record: AnyRecord): void {
    if (kind === "account") this.accounts.set(name, record as Records["account"]);
    else if (kind === "certificate") this.serve(name, record as Records["certificate"]);
    else {
      this.budget.replace(this.orderOf(name), record as OrderRecord);
      this.orders.set(name, record as OrderRecord);
    }
  }

  private serve(name: string, { chain, key, ...facts }: Records["certificate"]): void {
    const { directory: origin, notBefore, notAfter, issuer } = facts;
    this.certificates.set(name, facts);
    const identity = { chain, key };
    this.parts.store.put({
      id: idOf(name),
      source: "acme",
      origin,
      names: [name],
      notBefore,
      notAfter,
      issuer,
      identity,
    });
  }
}

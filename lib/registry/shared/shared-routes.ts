import { isDeepStrictEqual } from "node:util";
import { messageOf, OperatorError } from "../../base/errors.js";
import { BoundedWarning, type Log } from "../../base/log.js";
import type { Target } from "../../config/router-settings.js";
import { type Declaration, targetsOf, withoutUndefined } from "../declared-route.js";
import type { DeclaredRoutes, Distribute, Reach } from "../declared.js";
import type { StoredRoute } from "../store/routes-file.js";
import type { Table } from "../table.js";
import { joined, sharedPart, withLocalPart } from "./route-merge.js";
import type { Json } from "./seal.js";
import type { SharedState } from "./shared-state.js";

const PREFIX = "route/";
const RETRY_MS = 2000;
const NOTHING: Declaration = { entry: {}, state: {} };

/** A deleted route keeps a record, with an empty entry and state. */
interface RouteRecord extends Declaration {
  /** When each key of `state` last changed, so that of two changes made out of touch the later wins. */
  changedAt: Record<string, number>;
}

type Decide = Parameters<Distribute>[1];

/** Keeps the declared routes the same on all routers. */
export class SharedRoutes {
  /** The routes whose records have changed. They are applied together, since each pass writes the file. */
  private readonly arrived = new Set<string>();
  private applying: Promise<void> | null = null;
  private isSending = false;
  private retryTimer: NodeJS.Timeout | undefined;
  private readonly declared: DeclaredRoutes;
  private readonly unsendable: BoundedWarning;

  constructor(
    private readonly shared: SharedState,
    private readonly table: Pick<Table, "declared" | "whileResolved">,
    private readonly log: Log,
  ) {
    this.declared = table.declared;
    this.unsendable = new BoundedWarning(log, "cannot share a declared route; still trying");
    shared.records.onChange((key) => key.startsWith(PREFIX) && this.receive(key.slice(PREFIX.length)));
    shared.onShared(() => void this.sendUnsent());
    void this.sendUnsent();
  }

  async distribute(uri: string, decide: Decide, worksAlone: boolean): Promise<Reach> {
    const { shared } = this;
    await shared.untilTried();
    const isOwn = shared.lacksJetStream && !this.isJoined(uri);
    const attempt = { hasDecided: false };
    try {
      if (shared.state !== "shared") throw busIsDown();
      return await this.publish(uri, (latest) => {
        attempt.hasDecided = true;
        return decide(latest);
      });
    } catch (error) {
      if (attempt.hasDecided || !(worksAlone || isOwn)) throw error;
    }
    this.commitAlone(uri, decide(this.declared.get(uri)) ?? NOTHING, isOwn);
    this.retrySoon();
    return { isLocalOnly: true, unconfirmed: 0 };
  }

  private async publish(uri: string, decide: Decide): Promise<Reach> {
    const { shared, declared } = this;
    const { silent } = await shared.records.update(PREFIX + uri, (value, version) => {
      const record = recordOf(value);
      const latest = this.reconcile(uri, record, version);
      const { entry, state } = decide(latest) ?? NOTHING;
      const changedAt = { ...record.changedAt };
      for (const [key, at] of Object.entries(declared.sharingOf(uri)?.unsent ?? {})) {
        changedAt[key] = Math.max(at, record.changedAt[key] ?? 0);
      }
      for (const key of changedKeys(latest.state, state)) changedAt[key] = Date.now();
      const next: RouteRecord = { ...sharedPart({ entry, state }), changedAt };
      // The disk goes first, so that its failure changes nothing.
      declared.commit([{ uri, entry, state, sharing: { cluster: shared.clusterId, version: version + 1 } }]);
      return next as unknown as Json;
    });
    return { isLocalOnly: false, unconfirmed: silent.length };
  }

  private commitAlone(uri: string, { entry, state }: Declaration, isOwn: boolean): void {
    const { shared, declared } = this;
    const current = declared.get(uri);
    // A route that is new here is taken to be the cluster's, of which this router has only changed some state.
    const asNew = current || isOwn ? {} : { cluster: shared.clusterId, version: 0 };
    const sharing = declared.sharingOf(uri) ?? asNew;
    const unsent = { ...declared.sharingOf(uri)?.unsent };
    for (const key of changedKeys(current?.state ?? {}, state)) unsent[key] = Date.now();
    declared.commit([
      { uri, entry, state, sharing: Object.keys(unsent).length > 0 ? { ...sharing, unsent } : sharing },
    ]);
  }

  /** What this router should serve, given the cluster's record. */
  private reconcile(uri: string, record: RouteRecord, version: number): Declaration {
    const own = this.declared.get(uri) ?? NOTHING;
    const sharing = this.declared.sharingOf(uri);
    const isJoined = this.isJoined(uri);
    if (isJoined && (sharing?.version ?? 0) > version) return own;
    const { entry, state } = (isJoined ? withLocalPart : joined)(sharedPart(record), own);
    const later = Object.entries(sharing?.unsent ?? {}).filter(([key, at]) => at > (record.changedAt[key] ?? 0));
    const changes = Object.fromEntries(later.map(([key]) => [key, own.state[key]]));
    return { entry, state: withoutUndefined({ ...state, ...changes }) };
  }

  private receive(uri: string): Promise<void> {
    this.arrived.add(uri);
    return (this.applying ??= new Promise(setImmediate).then(() => this.applyArrived()));
  }

  private async applyArrived(): Promise<void> {
    const uris = [...this.arrived];
    this.arrived.clear();
    this.applying = null;
    const latest = (): StoredRoute[] => uris.flatMap((uri) => this.fromRecord(uri) ?? []);
    // The old targets serve until the names of the new ones are known.
    await this.table.whileResolved(latest().flatMap(readableTargets), () => this.declared.commit(latest(), true));
    await this.declared.applied();
  }

  /** Null for a route that must first be sent. */
  private fromRecord(uri: string): StoredRoute | null {
    const { shared, declared } = this;
    const version = shared.records.versionOf(PREFIX + uri);
    const sharing = declared.sharingOf(uri);
    if (this.isJoined(uri) ? (sharing?.version ?? 0) > version : declared.get(uri) !== null) return null;
    try {
      const { entry, state } = this.reconcile(uri, recordOf(shared.records.get(PREFIX + uri)), version);
      const unsent = sharing?.unsent && { unsent: sharing.unsent };
      return { uri, entry, state, sharing: { cluster: shared.clusterId, version, ...unsent } };
    } catch (error) {
      this.log.error({ route: uri, cause: messageOf(error) }, "cannot use another router's change");
      return null;
    }
  }

  private isJoined(uri: string): boolean {
    return this.declared.sharingOf(uri)?.cluster === this.shared.clusterId;
  }

  /** It is from before the router joined, was changed with the bus down, or is newer than any record that is left. */
  private isUnsent(uri: string): boolean {
    const { unsent, version = 0 } = this.declared.sharingOf(uri) ?? {};
    return !this.isJoined(uri) || unsent !== undefined || version > this.shared.records.versionOf(PREFIX + uri);
  }

  private async sendUnsent(): Promise<void> {
    const { shared, declared } = this;
    if (shared.state !== "shared" || !declared.isWritable) return;
    if (this.isSending) return this.retrySoon();
    this.isSending = true;
    for (const uri of declared.uris.filter((each) => this.isUnsent(each))) {
      try {
        await this.publish(uri, (latest) => latest);
        this.log.info({ route: uri }, "shared a route that only this router had changed");
      } catch (error) {
        this.unsendable.warn({ route: uri, cause: messageOf(error) });
        this.retrySoon();
      }
    }
    this.isSending = false;
  }

  private retrySoon(): void {
    clearTimeout(this.retryTimer);
    this.retryTimer = setTimeout(() => void this.sendUnsent(), RETRY_MS).unref();
  }
}

function recordOf(value: Json): RouteRecord {
  return { ...NOTHING, changedAt: {}, ...(value as Partial<RouteRecord> | null) };
}

/** A later release may write targets that this one cannot read, which is logged when the route is used. */
function readableTargets(route: Declaration): Target[] {
  try {
    return targetsOf(route);
  } catch {
    return [];
  }
}

function changedKeys(before: Declaration["state"], after: Declaration["state"]): string[] {
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}

function busIsDown(): OperatorError {
  return new OperatorError(
    "the other routers cannot be told, since the bus or its JetStream is down\n" +
      "Nothing was changed. Until it is back, only `drain` and `maintenance` work.",
  );
}

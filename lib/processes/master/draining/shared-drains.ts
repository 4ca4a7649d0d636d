import type { Reach } from "../../../registry/declared.js";
import type { SharedState } from "../../../registry/shared/shared-state.js";
import { formatAddress, type TableChange } from "../../../routing/changes.js";
import { endpointKey } from "../../ipc/tunnel-orders.js";
import type { MasterParts } from "../parts.js";

const PREFIX = "drain/";
/** An endpoint that has left one router's table has left the others' by then, unless they missed it. */
const LEAVING_MS = 10_000;

/** The record of a drain whose endpoint has left is deleted. */
type DrainRecord = {
  route: string;
  address: string;
  /** The drain holds for this instance only. */
  instance: string | null;
  /** When the last WebSocket is closed, in milliseconds since 1970. Null once the drain has been undone. */
  endsAt: number | null;
};

interface LocalDrains {
  begin(route: string, address: string, over: number): Promise<void>;
  undo(route: string, address: string): Promise<unknown>;
  countRequests(route: string, address: string): Promise<{ requests: number; is_complete: boolean }>;
  webSocketsAt(route: string, address: string): number;
}

/** What is still open from a route to an address. */
export type Load = { requests: number; websockets: number; is_complete: boolean };

export const NO_LOAD: Load = { requests: 0, websockets: 0, is_complete: true };

/** Has all routers follow `drain` and `drain --undo`. Of two made out of touch, the later wins. */
export class SharedDrains {
  private readonly wanted = new Map<string, DrainRecord>();

  constructor(
    private readonly shared: SharedState,
    private readonly drains: LocalDrains,
    private readonly parts: Pick<MasterParts, "table">,
  ) {
    parts.table.changeListeners.push((change) => this.onChange(change));
    shared.channel.on("drain-departed", ([route, address, endsAt]: [string, string, number]) => {
      const hasLeft = parts.table.drained.instanceAt(route, address) === undefined;
      return hasLeft ? drains.begin(route, address, Math.max(endsAt - Date.now(), 0)) : undefined;
    });
    shared.channel.on("drain-load", async ([route, address]: [string, string]): Promise<Load> => {
      // A router that still serves the address has another instance there.
      const { drained } = parts.table;
      if (drained.instanceAt(route, address) !== undefined && !drained.has(route, address)) return NO_LOAD;
      return { ...(await drains.countRequests(route, address)), websockets: drains.webSocketsAt(route, address) };
    });
    shared.records.onChange(
      (key, value) => key.startsWith(PREFIX) && this.receive(key.slice(PREFIX.length), value as DrainRecord | null),
    );
  }

  /** Call it once this router has acted. `over` is null for an undo. */
  async announce(route: string, address: string, over: number | null): Promise<Reach> {
    const { shared } = this;
    const key = endpointKey(route, address);
    const instance = this.parts.table.drained.instanceAt(route, address);
    // An address that has left the route has no drain to keep.
    if (instance === undefined) {
      const { silent } = await shared.channel.ask("drain-departed", [route, address, Date.now() + (over ?? 0)]);
      return { isLocalOnly: shared.state !== "shared", unconfirmed: silent.length };
    }
    const record = { route, address, instance, endsAt: over === null ? null : Date.now() + over };
    this.note(key, record);
    await shared.untilTried();
    const { isStored, silent } = await shared.records.set(PREFIX + key, record);
    return { isLocalOnly: !isStored, unconfirmed: isStored ? silent.length : 0 };
  }

  async loadElsewhere(route: string, address: string): Promise<Load> {
    if (this.shared.state !== "shared") return NO_LOAD;
    const { answers, silent } = await this.shared.channel.ask("drain-load", [route, address]);
    const loads = [...answers.values()] as Load[];
    return {
      requests: loads.reduce((sum, { requests }) => sum + requests, 0),
      websockets: loads.reduce((sum, { websockets }) => sum + websockets, 0),
      is_complete: silent.length === 0 && loads.every(({ is_complete }) => is_complete),
    };
  }

  private note(key: string, record: DrainRecord | null): void {
    if (record && record.endsAt !== null) this.wanted.set(key, record);
    else this.wanted.delete(key);
  }

  private async receive(key: string, record: DrainRecord | null): Promise<void> {
    const former = this.wanted.get(key);
    this.note(key, record);
    if (record?.endsAt === null) return this.undo(record);
    if (record) return this.follow(record, former !== undefined);
    if (former) setTimeout(() => void this.releaseIfMissed(key, former), LEAVING_MS).unref();
  }

  private async follow({ route, address, instance, endsAt }: DrainRecord, isNewPace = false): Promise<void> {
    const { drained } = this.parts.table;
    if (drained.instanceAt(route, address) !== instance || (drained.has(route, address) && !isNewPace)) return;
    await this.drains.begin(route, address, Math.max((endsAt ?? 0) - Date.now(), 0));
  }

  private async undo({ route, address }: DrainRecord): Promise<void> {
    if (this.parts.table.drained.has(route, address)) await this.drains.undo(route, address);
  }

  /** An endpoint from this router's file or from a lease is its own, so another router cannot tell that it has left. */
  private async releaseIfMissed(key: string, record: DrainRecord): Promise<void> {
    const source = this.parts.table.registry.routes.get(record.route)?.primary(record.address)?.source;
    if (!this.wanted.has(key) && (source === "bus" || source === "added")) await this.undo(record);
  }

  private onChange(change: TableChange): void {
    if (this.wanted.size === 0 || (change.op !== "put" && change.op !== "remove")) return;
    const address = change.op === "put" ? formatAddress(change.endpoint.host, change.endpoint.port) : change.address;
    for (const key of change.routes.map((route) => endpointKey(route, address))) {
      const record = this.wanted.get(key);
      if (!record) continue;
      if (change.op === "put" && (change.endpoint.instanceId ?? null) === record.instance) {
        // The drain came before its endpoint did. The table is in the middle of this change.
        queueMicrotask(() => void this.follow(record));
        continue;
      }
      this.wanted.delete(key);
      // Dated just after the drain, so that a router that was away does not end a later one.
      void this.shared.records.set(PREFIX + key, null, this.shared.records.versionOf(PREFIX + key) + 1);
    }
  }
}

import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../../../base/errors.js";
import type { ProxySettings, UpgradeSettings } from "../../../config/settings.js";
import type { HandoverReport, TunnelOrder, TunnelSetup } from "../../ipc/tunnel-orders.js";
import type { Counters } from "../../../observe/counters.js";
import { TUNNEL_KINDS, type TunnelPlace } from "../../../observe/tunnel-counters.js";
import { onEveryTick, TICK_MS } from "../../../base/ticks.js";
import type { Transport } from "../../../transport/transport.js";
import { closingTime, type TunnelMover, type Tunnels } from "../../../transport/tunnels.js";
import type { MasterLine } from "../master-line.js";
import { HandoverSender } from "./handover-sender.js";
import { Pacer } from "./pacer.js";
import { HandoverReceiver } from "./handover-receiver.js";

/** Before the report. A tunnel that its TLS holds back at one moment may be free at the next. */
const FIRST_TRIES = 3;
const LATER_TRIES_EVERY_MS = 500;
/** The keeper times a drain, and a worker may hear of its start this much later. */
const DRAIN_SKEW_MS = 1500;

export interface TunnelManagerHost {
  transport: Transport;
  streamTunnels: Tunnels;
  counters: Counters;
  master: MasterLine;
  /** Whether this worker has descriptors to spare. */
  hasRoom(): boolean;
  /** A tunnel has come from an older worker (1), or has gone to a newer one (-1). */
  onMoved(place: TunnelPlace, note: string, by: 1 | -1): void;
}

/** Looks after a worker's tunnels: counts them, closes them when told to, and moves them between generations. */
export class TunnelManager {
  /** The router is stopping, or leaving its ports. */
  isDraining = false;
  private readonly sets: Tunnels[];
  private readonly pacer: Pacer;
  private setup!: TunnelSetup;
  private upgrade!: UpgradeSettings;
  private taker: HandoverReceiver | null = null;
  private giver: HandoverSender | null = null;
  private phase: "serving" | "handing over" | "superseded" = "serving";
  private drainEndsAt = Infinity;

  /** `configure` must follow. */
  constructor(private readonly host: TunnelManagerHost) {
    this.sets = [host.transport.tunnels, host.streamTunnels];
    this.pacer = new Pacer(this.sets, host.counters.tunnels);
    onEveryTick(() => this.pacer.onTick(performance.now()));
  }

  /** Tunnels are on their way in or out, so the worker must not exit. */
  get isBusy(): boolean {
    return this.phase === "handing over" || (this.giver?.isGiving ?? false) || (this.taker?.promises ?? 0) > 0;
  }

  get isDrainOverdue(): boolean {
    return performance.now() >= this.drainEndsAt - DRAIN_SKEW_MS;
  }

  configure({ pings, upgrade }: ProxySettings, setup: TunnelSetup): void {
    this.setup = setup;
    this.upgrade = upgrade;
    for (const set of this.sets) set.setPings(pings);
  }

  obey(order: TunnelOrder): void {
    if (order.type === "inherit") return this.inherit();
    const at = { route: order.route, address: order.address };
    if (order.type === "spare") return this.pacer.withdraw(at);
    const quota = order.quotas && (order.quotas[process.pid] ?? 0);
    const now = performance.now();
    const reason = quota === undefined ? "drain" : "rebalance";
    this.pacer.add({ reason, at, quota, isResumed: order.isResumed, startsAt: now, endsAt: now + order.over }, now);
  }

  /** Closes every WebSocket within the drain's time, beginning after `patience` milliseconds. */
  drain(patience: number, timeout?: number): void {
    this.isDraining = true;
    this.taker?.close();
    if (this.giver) this.giver.isHalted = true;
    this.closeAll("stop", patience, timeout);
  }

  /** Moves every tunnel that can move to a newer generation, and drains the rest at the deadline. */
  supersede(): void {
    if (this.phase !== "serving" || this.isDraining) return;
    this.phase = "handing over";
    this.taker?.close();
    void this.handOver();
  }

  /** Closes the tunnels of every kind, and waits for no peer. */
  closeNow(): void {
    const reason = this.isDraining || this.phase === "serving" ? "stop" : "upgrade";
    const groups = this.host.counters.tunnels.groups(TUNNEL_KINDS);
    for (const set of this.sets) {
      if (set.size === 0) continue;
      set.dismiss([{ groups, reason, count: set.size }]);
      set.finishDismissed();
    }
  }

  countTraffic(): void {
    const { tunnels, occurrences } = this.host.counters;
    tunnels.addTraffic(this.sets.flatMap((set) => set.takeTraffic()));
    for (const set of this.sets) occurrences.add("ping", set.takePings());
  }

  private closeAll(reason: "stop" | "upgrade", patience: number, drainTimeout = this.setup.drainTimeout): void {
    const now = performance.now();
    this.drainEndsAt = Math.min(this.drainEndsAt, now + drainTimeout);
    const endsAt = now + closingTime(drainTimeout);
    this.pacer.add({ reason, startsAt: Math.min(now + patience, endsAt), endsAt }, now);
  }

  private inherit(): void {
    const { host } = this;
    const { mover } = host.transport;
    if (mover === null || this.taker !== null || this.phase !== "serving" || this.isDraining) return;
    const onFailure = (error: unknown): void =>
      host.master.complain("warn", "cannot take over tunnels from older workers", { cause: messageOf(error) });
    try {
      this.taker = new HandoverReceiver(mover, this.setup, {
        hasRoom: () => host.hasRoom(),
        onArrived: (tunnel) => {
          host.onMoved(tunnel, tunnel.note, 1);
          host.counters.occurrences.add("tunnel_moved");
          return host.counters.tunnels.open(tunnel.route, tunnel.address, tunnel.kind);
        },
        onFailure,
      });
    } catch (error) {
      onFailure(error);
    }
  }

  private async handOver(): Promise<void> {
    const { mover, tunnels } = this.host.transport;
    const deadline = performance.now() + this.upgrade.deadline;
    const giver = (this.giver = mover && this.newGiver(mover));
    for (let tries = 0; giver && tries < FIRST_TRIES; tries++) {
      if (tries > 0 && tunnels.size === 0 && !this.taker?.promises) break;
      if (tries > 0) await delay(TICK_MS);
      await giver.give(this.upgrade.moveTls);
    }
    await this.host.master.sendLast({ type: "handed-over", report: this.report() });
    this.phase = "superseded";
    // However short the deadline, nothing is closed that could have moved.
    setTimeout(() => this.closeAll("upgrade", 0), Math.max(deadline - performance.now(), 0));
    // Requests that were under way can still become tunnels.
    while (giver && !giver.isHalted) {
      await delay(LATER_TRIES_EVERY_MS);
      await giver.give(this.upgrade.moveTls);
    }
  }

  private newGiver(mover: TunnelMover): HandoverSender {
    const { host } = this;
    const { tunnels } = host.counters;
    return new HandoverSender(mover, this.setup, {
      placeOf: (group) => tunnels.placeOf(group),
      onLeft: ({ group, note }) => {
        host.onMoved(tunnels.placeOf(group), note, -1);
        tunnels.abandon(group);
      },
    });
  }

  private report(): HandoverReport {
    const { transport, streamTunnels } = this.host;
    const { movable = 0, heldByTls = 0 } = transport.mover?.count(this.upgrade.moveTls) ?? {};
    const portable = transport.mover ? 0 : transport.tunnels.size;
    return {
      moved: this.giver?.moved ?? 0,
      stayed: { portable, tls: heldByTls, http2: streamTunnels.size, refused: movable },
      refusal: (movable > 0 && this.giver?.refusal) || null,
    };
  }
}

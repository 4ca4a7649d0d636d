import type { PeerMessage } from "../../ipc/keeper-messages.js";
import type { HandoverReport, StayReason } from "../../ipc/tunnel-orders.js";
import { tableMessage } from "../../ipc/worker-messages.js";
import type { KeeperLink } from "../keeper-link.js";
import { reportEmptying } from "../workers/emptying.js";
import type { Workers } from "../workers/workers.js";
import { decodePeerMessage, encodePeerMessage } from "./peer-messages.js";

/** A master that has been replaced. It only relays messages between its workers and the master in charge. */
export class FormerMaster {
  /** The workers that have yet to say what became of their tunnels. */
  private readonly awaited: Set<number>;
  private readonly sum: HandoverReport = {
    moved: 0,
    stayed: { portable: 0, tls: 0, http2: 0, refused: 0 },
    refusal: null,
  };
  private phase: "yielded" | "superseded" | "reported" = "yielded";
  /**
   * The pid of the master whose table the workers follow. If a master dies they have missed changes, and are sent no
   * more.
   */
  private tableSource = process.pid;
  private stopProgress = (): void => {};

  /** @param leaveTable Called once, when the workers must get no more changes from this master's own table. */
  constructor(
    private readonly keeper: Pick<KeeperLink, "masterState" | "send">,
    private readonly workers: Workers,
    private leaveTable: (() => void) | null,
  ) {
    this.awaited = new Set(workers.serving.map(({ pid }) => pid));
    workers.reportListeners.push((pid, report) => {
      keeper.send({ type: "letter", letter: encodePeerMessage("report", { pid, report }) });
      if (report === null) this.settle(pid);
    });
    workers.broadcast({ type: "recount" });
  }

  /** Called each time a later master becomes ready. It knows of no tunnels yet, so the workers report theirs again. */
  onSuperseded(): void {
    this.workers.broadcast({ type: "recount" });
    this.leaveOwnTable();
    if (this.phase === "yielded") {
      this.phase = "superseded";
      this.stopProgress = reportEmptying(this.workers, "moving the tunnels", "tunnels");
    }
    this.settle();
  }

  onHandedOver(pid: number, { moved, stayed, refusal }: HandoverReport): void {
    const { sum } = this;
    sum.moved += moved;
    for (const why of Object.keys(stayed) as StayReason[]) sum.stayed[why] += stayed[why];
    sum.refusal ??= refusal;
    // Wait for the worker's next report, so that a `status` after the upgrade shows only the tunnels that stayed.
    void this.workers.sync().then(() => this.settle(pid));
  }

  onPeerMessage(from: number, peerMessage: PeerMessage | null): void {
    const order = decodePeerMessage("order", peerMessage);
    if (order) this.workers.broadcast(order);
    const news = decodePeerMessage("table", peerMessage);
    if (!news || (from !== this.tableSource && news.after !== this.tableSource)) return;
    this.tableSource = from;
    this.leaveOwnTable();
    this.workers.broadcast(tableMessage(news.changes));
  }

  /** Sends the keeper the handover's counts so far. Only the first call does anything. */
  report(): void {
    if (this.phase === "reported") return;
    this.phase = "reported";
    this.stopProgress();
    const { deadline } = this.keeper.masterState.settings.proxy.upgrade;
    this.keeper.send({ type: "handed-over", outcome: { ...this.sum, deadline_ms: deadline } });
  }

  private leaveOwnTable(): void {
    this.leaveTable?.();
    this.leaveTable = null;
  }

  private settle(pid?: number): void {
    if (pid !== undefined) this.awaited.delete(pid);
    if (this.awaited.size === 0 && this.phase === "superseded") this.report();
  }
}

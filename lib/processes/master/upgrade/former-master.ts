import type { PeerMessage } from "../../ipc/keeper-messages.js";
import type { HandoverReport, StayReason } from "../../ipc/tunnel-orders.js";
import { tableMessage } from "../../ipc/worker-messages.js";
import type { KeeperLink } from "../keeper-link.js";
import type { Workers } from "../workers/workers.js";
import { decodePeerMessage, encodePeerMessage } from "./peer-messages.js";

/** What is left to a master that has yielded: to stand between its workers and the master in charge. */
export class FormerMaster {
  /** The workers that have yet to say what became of their tunnels. */
  private readonly awaited: Set<number>;
  private readonly sum: HandoverReport = {
    moved: 0,
    stayed: { portable: 0, tls: 0, http2: 0, refused: 0 },
    refusal: null,
  };
  private phase: "yielded" | "superseded" | "reported" = "yielded";
  /** The master whose table the workers have. After a master's death they have missed changes, and take no more. */
  private tableSource = process.pid;

  constructor(
    private readonly keeper: Pick<KeeperLink, "masterState" | "send">,
    private readonly workers: Workers,
  ) {
    this.awaited = new Set(workers.serving.map(({ pid }) => pid));
    workers.reportListeners.push((pid, report) => {
      keeper.send({ type: "letter", letter: encodePeerMessage("report", { pid, report }) });
      if (report === null) this.settle(pid);
    });
    workers.broadcast({ type: "recount" });
  }

  /** For each later master, which starts out knowing of no tunnel. */
  onSuperseded(): void {
    this.workers.broadcast({ type: "recount" });
    if (this.phase === "yielded") this.phase = "superseded";
    this.settle();
  }

  onHandedOver(pid: number, { moved, stayed, refusal }: HandoverReport): void {
    const { sum } = this;
    sum.moved += moved;
    for (const why of Object.keys(stayed) as StayReason[]) sum.stayed[why] += stayed[why];
    sum.refusal ??= refusal;
    // The report that follows is of what stayed, and the command's next `status` should show that.
    void this.workers.sync().then(() => this.settle(pid));
  }

  onPeerMessage(from: number, peerMessage: PeerMessage | null): void {
    const order = decodePeerMessage("order", peerMessage);
    if (order) this.workers.broadcast(order);
    const news = decodePeerMessage("table", peerMessage);
    if (!news || (from !== this.tableSource && news.after !== this.tableSource)) return;
    this.tableSource = from;
    this.workers.broadcast(tableMessage(news.changes));
  }

  /** Tells the keeper what is known by now, unless it has been told. */
  report(): void {
    if (this.phase === "reported") return;
    this.phase = "reported";
    const { deadline } = this.keeper.masterState.settings.proxy.upgrade;
    this.keeper.send({ type: "handed-over", outcome: { ...this.sum, deadline_ms: deadline } });
  }

  private settle(pid?: number): void {
    if (pid !== undefined) this.awaited.delete(pid);
    if (this.awaited.size === 0 && this.phase === "superseded") this.report();
  }
}

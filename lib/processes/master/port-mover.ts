import { onProgress, type Progress } from "../../base/progress.js";
import type { PortsAction, PortsReport } from "../ipc/control-messages.js";
import type { KeeperLink } from "./keeper-link.js";
import type { MasterParts } from "./parts.js";
import type { Ports } from "./ports.js";
import type { Warmup } from "./warmup.js";

/** Moves the router on and off its ports, for an agent. */
export class PortMover {
  private progress?: Progress;

  constructor(
    private readonly keeper: KeeperLink,
    private readonly ports: Ports,
    private readonly warmup: Warmup,
    private readonly parts: Pick<MasterParts, "workers" | "bus">,
  ) {
    onProgress((progress) => (this.progress = progress));
  }

  async move(action: PortsAction): Promise<PortsReport> {
    const { keeper, ports } = this;
    if (action === "stand-by" || action === "open") this.parts.workers.startMissing();
    if (action === "open") {
      keeper.isShut = false;
      keeper.send({ type: "open" });
    } else if (action === "shut-status") {
      await keeper.shut("status");
      ports.closeStatus();
    } else if (action === "shut") {
      keeper.isShut = true;
      await keeper.shut();
      await ports.release(keeper.masterState.settings.drainTimeout);
    }
    return this.report();
  }

  private report(): PortsReport {
    const { keeper } = this;
    const { workers, bus } = this.parts;
    const { unbound } = this.ports;
    return {
      state: keeper.isShut ? "shut" : unbound.length > 0 ? "opening" : "open",
      unbound: unbound.map((name) => keeper.listeners[name]?.port ?? 0),
      is_warm: this.warmup.isTableWhole && workers.serving.length === keeper.masterState.settings.workers,
      has_bus: bus?.hearsApps === true,
      draining: workers.retiring,
      progress: this.progress,
      keeper: process.ppid,
    };
  }
}

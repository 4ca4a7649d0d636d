import type { Socket } from "node:net";
import { OperatorError, messageOf } from "../../../base/errors.js";
import { type Latch, latch } from "../../../base/waiting.js";
import { heartbeatInterval } from "../../../config/router-settings.js";
import type { Dashboard } from "../../../observe/dashboard/dashboard.js";
import { releaseMemory } from "../../ipc/release-memory.js";
import type { UpgradeReport } from "../../ipc/control-messages.js";
import type { PeerMessage } from "../../ipc/keeper-messages.js";
import { VERSION } from "../../../version.js";
import type { KeeperLink } from "../keeper-link.js";
import type { Monitoring } from "../monitoring/monitoring.js";
import type { MasterParts } from "../parts.js";
import { FormerMaster } from "./former-master.js";
import { decodePeerMessage, encodePeerMessage } from "./peer-messages.js";
import { OldWorkers } from "./old-workers.js";
import { TableRelay } from "./table-relay.js";

const MAX_FAILURES_HANDED_OVER = 1000;
/** A rate at which a master parses registrations with time to spare. */
const FIRST_HEARTBEATS_PER_MS = 10;
/** Most former masters have exited by then, and need not collect their garbage. */
const LINGERING_MS = 1000;

export interface UpgradeCoordinatorHost extends MasterParts {
  monitoring: Monitoring;
  dashboard: Dashboard;
  /** Settles when no reload and no move of the ports is under way. */
  idle(): Promise<unknown>;
  /** Stops all that only the master in charge does, apart from the bus and the table. */
  stopTasks(): Promise<void>;
  /** After `stopTasks`: settles when the answers that had begun, such as listings of the table, are complete. */
  answered(): Promise<unknown>;
}

/** A master's side of two upgrades: the one that starts it, and the one that replaces it. */
export class UpgradeCoordinator {
  readonly oldWorkers: OldWorkers;
  /** Null unless an upgrade started this master. */
  readonly relay: TableRelay | null;
  /** Set once this master has yielded. */
  former: FormerMaster | null = null;
  /** Opens if the upgrade that is under way fails. */
  private attempt: Latch | null = null;
  private readonly greetingDue = latch();

  constructor(
    private readonly keeper: KeeperLink,
    private readonly host: UpgradeCoordinatorHost,
  ) {
    this.oldWorkers = new OldWorkers(keeper, host.workers);
    this.relay =
      keeper.upgrade &&
      new TableRelay(keeper, host.workers, host.table.registry.routes, keeper.upgrade.predecessor.pid);
    // New apps would queue behind the answers, which are costly until this master has heard each app once.
    const isTableWhole = keeper.upgrade?.predecessor.hasBus && keeper.upgrade.report.changed.length === 0;
    if (isTableWhole) host.bus?.greetAfter(this.greetingDue.opened);
  }

  /** Runs `action` once no upgrade is under way, since the next master would miss a change of settings or ports. */
  async unlessUpgrading<Result>(action: () => Promise<Result>): Promise<Result> {
    while (this.attempt) await this.attempt.opened;
    return action();
  }

  /** Asks the keeper for the next generation, and leaves it `connection` to answer. Throws `OperatorError`. */
  async begin(connection?: Socket, wantsProgress?: boolean): Promise<void> {
    const { table, bus, log } = this.host;
    if (this.attempt) throw new OperatorError("another upgrade is under way\nWait for it to end.");
    this.attempt = latch();
    await this.host.idle();
    await table.save().catch((error: unknown) => {
      this.onFailed(messageOf(error));
      throw error;
    });
    log.info({ version: VERSION }, "upgrading");
    await this.keeper.saveState();
    const predecessor = {
      version: VERSION,
      pid: process.pid,
      hasBus: bus?.hearsApps === true,
      readsBacklog: true,
    } as const;
    this.keeper.send({ type: "upgrade", predecessor, wantsProgress }, connection);
  }

  onFailed(cause: string): void {
    this.host.log.error({ cause }, "the upgrade failed");
    this.host.occurrences.add("upgrade_failed");
    this.attempt?.open();
    this.attempt = null;
  }

  /**
   * Hands everything except its workers to the next master. It stays on the bus for them until that master's changes
   * arrive. Settles when the last of them has exited.
   */
  async yield(): Promise<void> {
    const { workers, table, bus, monitoring, masterState } = this.host;
    // What was published before the next master subscribed can reach it only through the saved table.
    await bus?.readBacklog();
    if (bus?.hearsApps) await table.noteHeartbeatAges("bus");
    this.host.challenges.beginHandover();
    await this.host.stopTasks();
    await table.release();
    await this.keeper.saveState();
    const gone = workers.stopRespawning();
    this.oldWorkers.stop();
    this.relay?.stop();
    const failures = workers.requests.failures({ limit: MAX_FAILURES_HANDED_OVER }).reverse();
    const handoverState = {
      inheritance: masterState,
      counts: monitoring.save(),
      workerDeaths: workers.deaths,
      failures,
      endpoints: workers.requests.endpoints.save(),
      dashboard: this.host.dashboard.save(),
      challenges: this.host.challenges.all,
    };
    this.keeper.send({ type: "yielded", letter: encodePeerMessage("bequest", handoverState) });
    const former = (this.former = new FormerMaster(this.keeper, workers, () => void this.leaveTable()));
    await gone;
    former.report();
    await this.host.answered();
  }

  /** This master may linger for an hour, and its table is most of its memory. */
  private async leaveTable(): Promise<void> {
    const { table, bus } = this.host;
    table.mute();
    await bus?.close();
    await this.host.answered();
    table.clear();
    setTimeout(releaseMemory, LINGERING_MS).unref();
  }

  /**
   * Called in a new master once its workers have started. Up to this call, the upgrade can fail with no effect on the
   * old master.
   */
  async takeOver(): Promise<void> {
    const { keeper } = this;
    const { bus, table, workers, monitoring, masterState, log } = this.host;
    await bus?.readBacklog();
    if (keeper.upgrade?.predecessor.hasBus && bus?.hearsApps === false) {
      throw new OperatorError("the new master cannot reach the bus\nThe log says why.");
    }
    const handoverState = decodePeerMessage("bequest", await keeper.takeOver());
    if (handoverState) {
      const { release, settings, asked, emptyFiles, tls, statusIdentity, apiIdentity, tickets } = masterState;
      const own = { release, settings, asked, emptyFiles, tls, statusIdentity, apiIdentity, tickets };
      // This master's workers have reported already, and the last master does not know them.
      const workerPids = [...new Set([masterState, handoverState.inheritance].flatMap((it) => it.workerPids ?? []))];
      Object.assign(masterState, handoverState.inheritance, own, { workerPids });
      monitoring.restore(handoverState.counts);
      workers.deaths += handoverState.workerDeaths;
      workers.requests.restore(handoverState.failures);
      if (handoverState.endpoints) workers.requests.endpoints.restore(handoverState.endpoints);
    } else log.warn("the last master left no counts, so they start from zero");
    this.host.challenges.inherit(handoverState?.challenges ?? []);
    this.host.dashboard.restore(handoverState?.dashboard);
    await table.takeOver();
    // The old workers are about to follow this master, and must not go back to what the last one has already replaced.
    await bus?.readBacklog();
  }

  /** The new master's part of the `upgrade` command's report. The old master adds the counts of tunnels. */
  get outcome(): UpgradeReport | undefined {
    if (!this.keeper.upgrade) return undefined;
    const { predecessor, report } = this.keeper.upgrade;
    return { version: VERSION, previous_version: predecessor.version, master: { pid: process.pid }, ...report };
  }

  onUpgraded({ version, previous_version, moved, stayed, refusal, changed, needs_restart }: UpgradeReport): void {
    const { log, occurrences, table } = this.host;
    occurrences.add("upgrade");
    const spread = table.registry.liveBindings / FIRST_HEARTBEATS_PER_MS;
    setTimeout(this.greetingDue.open, Math.min(spread, heartbeatInterval(this.host.settings().routeTtl))).unref();
    void this.host.dashboard.onUpgraded();
    if (needs_restart.length > 0) log.warn({ settings: needs_restart }, "not applied until a restart");
    log.info({ version, previous_version, moved, stayed, refusal: refusal ?? undefined, changed }, "upgraded");
  }

  onPeerMessage(from: number, peerMessage: PeerMessage | null): void {
    if (this.former) return this.former.onPeerMessage(from, peerMessage);
    this.oldWorkers.onPeerMessage(from, peerMessage);
    this.relay?.onPeerMessage(from, peerMessage);
  }
}

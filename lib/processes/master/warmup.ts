import { setTimeout as delay } from "node:timers/promises";
import { monotonicNow } from "../../base/monotonic.js";
import { reportProgress } from "../../base/progress.js";
import { within } from "../../base/waiting.js";
import type { Bus } from "../../registry/bus/bus.js";
import type { MasterParts } from "./parts.js";
import { RESOLVE_MS } from "../../registry/table.js";

/** A reload can change `warmup`, so no wait for it is longer than this. */
const LONGEST_SLEEP_MS = 250;
/** A catch-up round as quick as this means that no messages were queued. */
const QUICK_ROUND_MS = 100;
/** A worker that is silent for this long is frozen, and must not keep the others out of service. */
const WORKERS_MS = 30_000;
/** Time to reconnect after the bus has dropped the router as a slow consumer. */
const RECONNECT_MS = 1000;
/** A bus that keeps dropping the router must not keep it out of service for longer than one that is down. */
const MAX_RESTARTS = 3;

/**
 * Decides when the warm-up is over: apps have had the time of `warmup` to register, and all that they published in that
 * time has been read and has reached the workers.
 */
export class Warmup {
  /** The value of `Bus.connects` for the connection that last stayed up through a whole warm-up. */
  private warmedOnConnect = 0;
  private connectedAt = 0;
  private registrationsDone: Promise<void> = Promise.resolve();
  private start = (): void => {};
  private readonly started = new Promise<void>((resolve) => (this.start = resolve));
  private isStopped = false;

  constructor(private readonly parts: MasterParts) {
    const { masterState, bus } = parts;
    const { warmAt, busReachedAt = Infinity, settings } = masterState;
    if (monotonicNow() < (warmAt ?? Infinity)) masterState.isWarmingUp = true;
    if (bus && monotonicNow() < busReachedAt + settings.warmup) masterState.awaitsApps = true;
    bus?.whenConnected(() => {
      this.connectedAt = monotonicNow();
      masterState.busReachedAt ??= this.connectedAt;
      void parts.saveState();
      this.registrationsDone = this.awaitRegistrations(bus);
    });
  }

  /** Whether the table holds all that the apps have published since the bus was last reached. */
  get isTableWhole(): boolean {
    const { bus, masterState } = this.parts;
    return !masterState.isWarmingUp && (bus === null || (bus.hearsApps && this.warmedOnConnect === bus.connects));
  }

  /** Call it once the workers serve. Settles when the warm-up is over. `onOver` is called just before that shows. */
  async run(warmAt: number, onOver: () => void): Promise<void> {
    const { masterState, bus, workers } = this.parts;
    this.start();
    if (masterState.isWarmingUp) {
      await this.warmUp(warmAt);
      if (this.isStopped) return;
      // Tell the workers first, so that no probe of a proxy port fails once `/health` has passed.
      onOver();
      await workers.sync();
      masterState.isWarmingUp = false;
      await this.parts.saveState();
    }
    if (bus?.hearsApps && this.parts.settings().warmup === 0) await this.registrationsDone;
  }

  stop(): void {
    this.isStopped = true;
  }

  private async warmUp(warmAt: number): Promise<void> {
    const { bus } = this.parts;
    // What was published while the router was cut off is lost, and apps need the same time to publish it again.
    const end = (): number =>
      bus && bus.connects > 1 && bus.connects <= 1 + MAX_RESTARTS
        ? Math.max(warmAt, this.connectedAt + this.parts.settings().warmup)
        : warmAt;
    do {
      await until(end);
      if (!(await this.catchUp()) && bus && bus.connects > 0) await delay(RECONNECT_MS);
      else if (monotonicNow() >= end()) return;
    } while (bus?.hearsApps && bus.connects <= 1 + MAX_RESTARTS);
  }

  private async awaitRegistrations(bus: Bus): Promise<void> {
    const { masterState } = this.parts;
    const { connects } = bus;
    const isCurrent = (): boolean => bus.connects === connects && bus.state === "connected" && !this.isStopped;
    await this.started;
    await until(() => (isCurrent() ? this.connectedAt + this.parts.settings().warmup : 0));
    while (isCurrent() && !(bus.hearsApps && (await this.catchUp()))) await delay(LONGEST_SLEEP_MS);
    if (!isCurrent()) return;
    this.warmedOnConnect = connects;
    if (!masterState.awaitsApps) return;
    masterState.awaitsApps = false;
    await this.parts.saveState();
  }

  /**
   * Waits until the bus's queued messages have reached the workers. False if the bus did not answer. Publishers may
   * have a queue too, so a slow round that added routes is repeated.
   */
  private async catchUp(): Promise<boolean> {
    const { bus, table, workers } = this.parts;
    for (;;) {
      const [bindings, began] = [table.registry.liveBindings, performance.now()];
      const isRead = bus === null || (await bus.caughtUp());
      const isSettled = table.registry.liveBindings <= bindings || performance.now() - began < QUICK_ROUND_MS;
      await within(RESOLVE_MS, table.names.answered());
      table.flush();
      await Promise.all(workers.serving.map((worker) => worker.syncUnlessSilent(WORKERS_MS)));
      if (!isRead || isSettled) return isRead;
      reportProgress("reading the apps' registrations", table.registry.liveBindings);
    }
  }
}

async function until(time: () => number): Promise<void> {
  while (monotonicNow() < time()) await delay(Math.min(time() - monotonicNow(), LONGEST_SLEEP_MS));
}

import { monotonicNow } from "../../base/monotonic.js";
import { IDLE_PERIOD_MS, repeat } from "../../base/repeat.js";
import { busTrust } from "../../registry/trust.js";
import type { Bus } from "../../registry/bus/bus.js";
import type { MasterTask, MasterParts } from "./parts.js";

const TICK_MS = 250;
const ENDPOINTS_PER_TURN = 50;
/** So the time on the disk is behind by a tenth of `saved_routes_ttl` or by this, whichever is less. */
const LONGEST_CONFIRMATION_MS = 10_000;

/** Notes on the disk that the table is still true, and removes restored routes that nothing has confirmed in time. */
export class SavedTable implements MasterTask {
  private stopTicking = (): void => {};
  private confirmedAt = -Infinity;
  private hasTriedBus = false;
  /** No restored endpoint of the bus was last confirmed before this. Infinity while they are being looked through. */
  private oldestRestored = -Infinity;

  constructor(private readonly parts: MasterParts) {
    parts.bus?.whenConnected(() => void this.confirm());
    parts.table.troubleListeners.push(() => parts.occurrences.add("save_failed"));
  }

  start(): void {
    const { bus } = this.parts;
    this.report();
    void bus?.tried.opened.then(() => this.onBusTried(bus));
    this.stopTicking = repeat(
      () => this.period,
      () => this.tick(),
    );
  }

  stop(): void {
    this.stopTicking();
  }

  private report(): void {
    const { table, log, occurrences } = this.parts;
    if (!table.restoration) return;
    const { restored, stale, foreign, isClockBehind } = table.restoration;
    occurrences.add("saved_endpoint_restored", restored);
    if (restored > 0) log.info({ endpoints: restored }, "restored the saved routes");
    if (foreign > 0) log.info({ endpoints: foreign }, "left out saved routes of a bus or segment that is not in use");
    this.reportStale(stale, isClockBehind ? "the clock has gone back, so their age is unknown" : undefined);
  }

  private reportStale(endpoints: number, cause = "nothing has confirmed them for too long"): void {
    if (endpoints === 0) return;
    this.parts.occurrences.add("saved_endpoint_expired", endpoints);
    this.parts.log.warn({ endpoints, cause }, "dropped saved routes");
  }

  /** A warm-up is for hearing from apps. With no bus to hear them on, the saved table is the best that there will be. */
  private onBusTried(bus: Bus): void {
    const { table, masterState } = this.parts;
    this.hasTriedBus = true;
    if (bus.hearsApps || !table.restoration) return;
    if (table.registry.lifetimes.unconfirmed.bus > 0) masterState.warmAt ??= monotonicNow();
  }

  private get confirmationPause(): number {
    return Math.min(busTrust(this.parts.settings()) / 10 || Infinity, LONGEST_CONFIRMATION_MS);
  }

  private get period(): number {
    const isUrgent =
      this.parts.table.registry.lifetimes.unconfirmed.bus > 0 || this.confirmationPause < LONGEST_CONFIRMATION_MS;
    return isUrgent ? TICK_MS : IDLE_PERIOD_MS;
  }

  private tick(): void {
    const { bus } = this.parts;
    const settings = this.parts.settings();
    const trust = busTrust(settings);
    if (this.hasTriedBus && bus?.hearsApps === false) {
      // The second of these clocks cannot be set back.
      const cutOff = Math.max(Date.now(), performance.timeOrigin + performance.now()) - trust;
      if (cutOff >= this.oldestRestored) void this.dropStale(cutOff);
    }
    if (performance.now() + this.period > this.confirmedAt + this.confirmationPause) void this.confirm();
  }

  private async dropStale(cutOff: number): Promise<void> {
    const { registry } = this.parts.table;
    let [oldest, seen, dropped] = [Infinity, 0, 0];
    this.oldestRestored = Infinity;
    for (const binding of registry.lifetimes.unconfirmedBindings()) {
      const at = binding.source === "bus" ? (binding.confirmedAt ?? Infinity) : Infinity;
      if (at > cutOff) oldest = Math.min(oldest, at);
      else {
        registry.release(binding, "expired");
        dropped++;
      }
      if (++seen % ENDPOINTS_PER_TURN === 0) await new Promise(setImmediate);
    }
    this.oldestRestored = oldest;
    this.reportStale(dropped);
  }

  /** A link can be dead for a while before it is seen to be, so only a round trip counts. */
  private async confirm(): Promise<void> {
    const { bus, table } = this.parts;
    const now = Date.now();
    this.confirmedAt = performance.now();
    if (table.registry.lifetimes.hasLeases) table.registry.confirm("lease", now);
    if (await bus?.caughtUp()) table.registry.confirm("bus", now);
  }
}

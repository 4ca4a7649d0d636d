import type { Settings } from "../config/router-settings.js";
import { BoundedWarning, type Log } from "../base/log.js";
import { IDLE_PERIOD_MS, repeat } from "../base/repeat.js";
import type { Registry } from "./registry.js";
import type { LiveSource } from "./route.js";
import type { Bus } from "./bus/bus.js";

/** Well within a quarter of one second, the shortest TTL that a registration can ask for. */
const LONGEST_TICK_MS = 100;
const ENDPOINTS_PER_TURN = 50;

/** Removes the endpoints whose heartbeats have stopped, until the result is called. */
export function startSweeping(registry: Registry, bus: Bus | null, settings: Settings, log: Log): () => void {
  const expired = new BoundedWarning(log, "endpoints expired without a heartbeat");
  let confirming = false;

  async function expire(source: LiveSource, now: number): Promise<void> {
    let endpoints = 0;
    for (let count = ENDPOINTS_PER_TURN; count === ENDPOINTS_PER_TURN; endpoints += count) {
      if (endpoints > 0) await new Promise(setImmediate);
      count = registry.expire(source, now, ENDPOINTS_PER_TURN);
    }
    if (endpoints > 0) expired.warn({ source, endpoints });
  }

  // Silence counts only once a round trip has shown that the bus works and that no heartbeat is waiting to be read.
  async function sweepBus(bus: Bus, now: number): Promise<void> {
    confirming = true;
    if (await bus.caughtUp()) await expire("bus", now);
    confirming = false;
  }

  function sweep(): void {
    const now = performance.now();
    void expire("lease", now);
    if (!bus?.hearsApps) {
      if (settings.bus.expireWhileDown) void expire("bus", now);
    } else if (!confirming && registry.lifetimes.hasDue("bus", now)) void sweepBus(bus, now);
  }

  /** What is registered during a long wait cannot fall due in it, since no TTL is shorter. */
  function period(): number {
    const soon = performance.now() + IDLE_PERIOD_MS;
    const isAnyDue = registry.lifetimes.hasDue("lease", soon) || registry.lifetimes.hasDue("bus", soon);
    const canWait = settings.routeTtl >= IDLE_PERIOD_MS && !isAnyDue;
    return canWait ? IDLE_PERIOD_MS : Math.min(Math.floor(settings.routeTtl / 8), LONGEST_TICK_MS);
  }

  return repeat(period, sweep);
}

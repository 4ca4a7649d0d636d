import type { Settings } from "../config/router-settings.js";
import { BoundedWarning, type Log } from "../base/log.js";
import type { Registry } from "./registry.js";
import type { LiveSource } from "./route.js";
import type { Bus } from "./bus/bus.js";

/** Well within a quarter of one second, the shortest TTL that a registration can ask for. */
const LONGEST_TICK_MS = 100;
const ENDPOINTS_PER_TURN = 50;

/** Removes the endpoints whose heartbeats have stopped, until the timer that it returns is cleared. */
export function startSweeping(registry: Registry, bus: Bus | null, settings: Settings, log: Log): NodeJS.Timeout {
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

  return setInterval(sweep, Math.min(settings.routeTtl / 8, LONGEST_TICK_MS));
}

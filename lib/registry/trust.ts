import type { Settings } from "../config/router-settings.js";
import type { Registry } from "./registry.js";
import type { Claim } from "./route.js";
import { servesSegment } from "./segments.js";

/** A clock may be set back this far, as time servers do, before nothing can be said of a route's age. */
const CLOCK_SLACK_MS = 10_000;

/** In milliseconds. */
export function busTrust({ savedRoutesTtl, bus, routeTtl }: Settings): number {
  return bus.expireWhileDown ? Math.min(savedRoutesTtl, routeTtl) : savedRoutesTtl;
}

export interface Restoration {
  restored: number;
  /** Too old, or of unknown age. */
  stale: number;
  /** From the bus, and not meant for a router with these settings. */
  foreign: number;
  isClockBehind: boolean;
}

/** Removes what a new start must not serve of a table that was last written at `savedAt`. Times are since 1970. */
export function vetSaved(registry: Registry, settings: Settings, savedAt: number, now: number): Restoration {
  const isAhead = (time: number): boolean => time > now + CLOCK_SLACK_MS;
  let isClockBehind = isAhead(savedAt);
  const trustIn = (claim: Claim): number =>
    claim.source === "bus" ? busTrust(settings) : Math.min(settings.savedRoutesTtl, registry.ttlOf(claim));
  const foreign = registry.dropUnconfirmed(
    ({ source, registration }) =>
      source === "bus" && (settings.nats.length === 0 || !servesSegment(settings.segments, registration.segment)),
  );
  const stale = registry.dropUnconfirmed(
    (claim, confirmedAt) => {
      isClockBehind ||= isAhead(confirmedAt);
      return isClockBehind || Math.max(now - confirmedAt, 0) >= trustIn(claim);
    },
    settings.savedRoutesTtl > 0 ? "expired" : undefined,
  );
  return { restored: registry.unconfirmed.size, stale, foreign, isClockBehind };
}

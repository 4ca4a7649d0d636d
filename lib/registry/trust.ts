import type { Settings } from "../config/router-settings.js";
import type { Registry } from "./registry.js";
import type { Binding } from "./route.js";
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
export function dropUntrusted(registry: Registry, settings: Settings, savedAt: number, now: number): Restoration {
  const isAhead = (time: number): boolean => time > now + CLOCK_SLACK_MS;
  let isClockBehind = isAhead(savedAt);
  const trustIn = (binding: Binding): number =>
    binding.source === "bus"
      ? busTrust(settings)
      : Math.min(settings.savedRoutesTtl, registry.lifetimes.ttlOf(binding));
  const { segments } = settings;
  const isServed = (binding: Binding): boolean =>
    segments.mode === "all" || servesSegment(segments, binding.registration.segment);
  const foreign = registry.dropUnconfirmed(
    (binding) => binding.source === "bus" && (settings.nats.length === 0 || !isServed(binding)),
  );
  const stale = registry.dropUnconfirmed(
    (binding, confirmedAt) => {
      isClockBehind ||= isAhead(confirmedAt);
      return isClockBehind || Math.max(now - confirmedAt, 0) >= trustIn(binding);
    },
    settings.savedRoutesTtl > 0 ? "expired" : undefined,
  );
  return {
    restored: registry.lifetimes.unconfirmed.bus + registry.lifetimes.unconfirmed.lease,
    stale,
    foreign,
    isClockBehind,
  };
}

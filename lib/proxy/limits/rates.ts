import { formatDuration } from "../../config/units.js";
import type { Rate } from "../../routing/changes.js";

/** What a token bucket needs. With no `burst`, one period's worth may come at once. */
export function bucketOf(rate: Rate, burst: number): [perSecond: number, burst: number] {
  return typeof rate === "number" ? [rate, burst || rate] : [(rate.count * 1000) / rate.period, burst || rate.count];
}

/** For `explain`. */
export function describeRate(rate: Rate, burst: number): string {
  const pace = typeof rate === "number" ? `${rate} a second` : `${rate.count} in ${formatDuration(rate.period)}`;
  return `${pace}, and ${bucketOf(rate, burst)[1]} at once`;
}

import { isDeepStrictEqual } from "node:util";
import { DECLARATIONS, putAt, valueAt } from "./declarations.js";
import type { Settings } from "./router-settings.js";

export interface ReloadPlan {
  /** What was asked for, but with the running value of whatever needs a restart. */
  settings: Settings;
  changed: string[];
  needsRestart: string[];
}

export function planReload(running: Settings, asked: Settings, isUpgrade = false): ReloadPlan {
  const plan: ReloadPlan = { settings: structuredClone(asked), changed: [], needsRestart: [] };
  const { settings } = plan;
  if (!running.tls !== !asked.tls) {
    // The redirect waits too, or it would send every client to a port that nothing serves.
    settings.tls = running.tls;
    settings.https = running.https;
    plan.needsRestart.push("tls");
  }
  for (const { key, path, default: fallback, appliedBy = "reload" } of DECLARATIONS) {
    const [before, after] = [valueAt(running, path), valueAt(settings, path)];
    // An earlier release lacks the settings that have come since. One that is left at its default is no change.
    const isNew = before === undefined;
    if (after === undefined || isDeepStrictEqual(isNew ? fallback : before, after)) continue;
    const isApplied = appliedBy === "reload" || (isUpgrade && (appliedBy === "upgrade" || isNew));
    if (!isApplied) putAt(settings, path, isNew ? fallback : before);
    (isApplied ? plan.changed : plan.needsRestart).push(key);
  }
  return plan;
}

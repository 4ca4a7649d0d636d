import { isDeepStrictEqual } from "node:util";
import { type Field, FIELDS } from "./fields.js";
import { setValue, valueOf } from "./load.js";
import type { Settings } from "./router-settings.js";

/** Keys and sections that sockets, processes and the bus's publishers were set up by. */
const FIXED_AT_START = [
  ...["bind", "port", "backlog", "tls.port", "status.bind", "status.port"],
  ...[
    "http",
    "status.http",
    "status.health_only",
    "status.routes_port",
    "status.tls_port",
    "pid_file",
    "shut_during_warmup",
  ],
  ...["workers", "transport", "io_uring", "state_dir", "control_group"],
  ...["nats", "bus", "route_ttl", "dns_refresh", "component", "zone", "segments", "local_address"],
];

/** Those of them that new workers are enough for. */
const FREED_BY_UPGRADE = ["workers", "transport", "io_uring"];

export interface ReloadPlan {
  /** What was asked for, but with the running value of whatever needs a restart. */
  settings: Settings;
  changed: string[];
  needsRestart: string[];
}

export function needsRestart({ key }: Field): boolean {
  return FIXED_AT_START.includes(key) || FIXED_AT_START.includes(key.split(".")[0]);
}

/** The settings of an earlier release lack those that have come since. */
function isKnownTo(settings: Settings, { path }: Field): boolean {
  return path.reduce<unknown>((tree, step) => (tree as Record<string, unknown> | null)?.[step], settings) !== undefined;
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
  for (const field of FIELDS) {
    const value = valueOf(running, field);
    if (isDeepStrictEqual(value, valueOf(settings, field))) continue;
    const isFreed = isUpgrade && (FREED_BY_UPGRADE.includes(field.key) || !isKnownTo(running, field));
    const isHeld = needsRestart(field) && !isFreed;
    if (isHeld) setValue(settings, field, value);
    (isHeld ? plan.needsRestart : plan.changed).push(field.key);
  }
  return plan;
}

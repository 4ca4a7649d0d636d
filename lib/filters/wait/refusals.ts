// Tells an app that may be restarting from one that is dead.
import type { Backend, Endpoint } from "../../routing/backend.js";
import { clock } from "../../base/clock.js";
import type { UpstreamPlan } from "../../proxy/upstream-plan.js";
import type { Failure } from "../../proxy/failures.js";

/** A Unix socket's file goes with its server. */
const NOT_LISTENING = new Set(["ECONNREFUSED", "ENOENT"]);

/** A new endpoint's name may not have been looked up yet. */
export function isRefusal(failure: Failure, detail: string): boolean {
  return failure === "name_unresolved" || (failure === "connect_failed" && NOT_LISTENING.has(detail));
}

export function noteRefusal(backend: Backend, wait: number): void {
  // After a quiet spell, it may have been back and gone again.
  if (backend.refusingSince === null || clock.now - backend.refusedAt > wait) backend.refusingSince = clock.now;
  backend.refusedAt = clock.now;
}

/** The deadline of a request whose connection was refused. It may wait only if all its endpoints refuse connections. */
export function expectedUntil(plan: UpstreamPlan, endpoint: Endpoint, wait: number): number {
  let latest = endpoint.backend.refusingSince ?? -Infinity;
  for (const other of plan.route.endpoints) {
    if (plan.fits?.(other) === false) continue;
    if (other.backend.refusingSince === null) return -Infinity;
    latest = Math.max(latest, other.backend.refusingSince);
  }
  return latest + wait;
}

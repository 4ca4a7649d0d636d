import { setTimeout as delay } from "node:timers/promises";
import { OperatorError } from "../../../base/errors.js";
import type { RouteTarget } from "../../../config/router-settings.js";
import { staticAnnouncement } from "../../../registry/announcement.js";
import { isName } from "../../../registry/hosts.js";
import { splitKey } from "../../../routing/route-key.js";
import type { Caller } from "../commands/caller.js";
import { Prober } from "../health/prober.js";
import type { MasterParts } from "../parts.js";
import type { Release } from "./deploy-state.js";

const RETRY_MS = 200;

/**
 * Returns when all the targets have passed a check in the same round, so that one which passes and then dies while
 * another starts is not missed. Throws `OperatorError` if the time runs out.
 */
export async function untilHealthy(
  parts: MasterParts,
  route: string,
  { targets, healthPath }: Release,
  timeout: number,
  caller: Pick<Caller, "progress" | "signal">,
): Promise<void> {
  const { table } = parts;
  const deadline = performance.now() + timeout;
  const rules = table.rulesOf(route);
  const settings = { ...parts.settings().healthChecks, ...rules?.healthChecks };
  const givenPath = healthPath ?? settings.path;
  const path = givenPath ?? ((!rules?.stripPrefix && splitKey(route)[1]) || "/");
  const prober = new Prober(parts);

  async function faultOf(target: RouteTarget): Promise<string[]> {
    const { address, endpoint } = staticAnnouncement("*", target).registration;
    const result = await table.admit(endpoint, () =>
      prober.check(route, endpoint, path, Math.min(settings.timeout, timeout)),
    );
    if (result === null) return [`${address}: its name does not resolve`];
    // An app need not serve its root, or may want a login there. Only a 5xx says that it is broken.
    const passes = result.is === "pass" || (givenPath === null && (result.status ?? 500) < 500);
    return passes ? [] : [`${address}: ${result.cause}`];
  }

  const names = targets.map(({ host }) => host).filter(isName);
  const show = (done: number): void =>
    caller.progress({
      step: `waiting for GET ${path} to pass`,
      done,
      total: targets.length,
      unit: "targets",
      isShownAtOnce: true,
    });
  show(0);
  let passed = 0;
  // A caller that has gone is noticed only at a write.
  const showing = setInterval(() => show(passed), RETRY_MS);
  for (const name of names) table.names.use(name);
  try {
    for (;;) {
      const faults = (await Promise.all(targets.map(faultOf))).flat();
      passed = targets.length - faults.length;
      show(passed);
      await delay(1, null, { signal: caller.signal });
      if (faults.length === 0) return;
      if (performance.now() >= deadline) {
        throw new OperatorError(
          `not healthy within ${timeout / 1000} s, by GET ${path}: ${faults.join("; ")}\nNothing was changed.`,
        );
      }
      await delay(Math.min(RETRY_MS, Math.max(deadline - performance.now(), 0)), null, { signal: caller.signal });
    }
  } finally {
    clearInterval(showing);
    // Kept a little longer, so that the route does not begin with an unresolved name.
    setTimeout(() => names.forEach((name) => table.names.drop(name)), 10_000).unref();
  }
}

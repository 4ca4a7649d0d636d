import { randomUUID } from "node:crypto";
import { messageOf } from "../../../base/errors.js";
import type { CanaryTallies } from "../../../observe/canary-counts.js";
import type { Declaration } from "../../../registry/declared-route.js";
import type { CanaryStatus } from "../../ipc/deploy-messages.js";
import type { MasterParts } from "../parts.js";
import { CanaryRecord } from "./canary-record.js";
import { type Canary, canaryOf, type RouteNow, withoutCanary } from "./deploy-state.js";

const RETRY_MS = 5000;

interface Watched {
  canary: Canary;
  record: CanaryRecord;
  mayActAt: number;
}

/** Counts both sides of each canary, and takes back one that fails. */
export class Canaries {
  private readonly watched = new Map<string, Watched>();

  constructor(
    private readonly parts: MasterParts,
    private readonly routeNow: (route: string) => RouteNow,
  ) {
    parts.workers.reportListeners.push(
      (_pid, report) => report?.counts?.canaries && this.count(report.counts.canaries),
    );
  }

  /** A new weight keeps the counts, and new targets do not. */
  follow(route: string, declaration: Declaration | null): void {
    const canary = canaryOf(declaration);
    const watched = this.watched.get(route);
    if (!canary) this.watched.delete(route);
    else if (watched && isSame(watched.canary, canary)) watched.canary = canary;
    else this.watched.set(route, { canary, record: new CanaryRecord(performance.now()), mayActAt: 0 });
  }

  stop(): void {
    this.watched.clear();
  }

  all(): CanaryStatus[] | undefined {
    if (this.watched.size === 0) return undefined;
    return [...this.watched.keys()].flatMap((route) => this.statusOf(route) ?? []);
  }

  statusOf(route: string): CanaryStatus | null {
    const watched = this.watched.get(route);
    if (!watched) return null;
    const { registry, drained } = this.parts.table;
    const { addresses, weight } = watched.canary;
    const [stable, stableErrors, requests, errors] = watched.record.total;
    const others = (registry.routes.get(route)?.endpoints() ?? [])
      .map(({ address }) => address)
      .filter((address) => !addresses.includes(address) && !drained.has(route, address));
    return {
      route,
      stable: { targets: others, weight: 100 - weight, requests: stable, errors: stableErrors },
      canary: { targets: addresses, weight, requests, errors },
    };
  }

  private count(tallies: CanaryTallies): void {
    const now = performance.now();
    for (const [route, ofRoute] of tallies) {
      const watched = this.watched.get(route);
      watched?.record.add(ofRoute, now);
      if (watched && now >= watched.mayActAt && watched.record.isFailing) void this.takeBack(route, watched);
    }
  }

  private async takeBack(route: string, watched: Watched): Promise<void> {
    const { table, log } = this.parts;
    const [stable, stableErrors, requests, errors] = watched.record.total;
    const cause = `${share(errors, requests)} of its answers were 5xx, against ${share(stableErrors, stable)} on the stable side`;
    const facts = { route, targets: watched.canary.addresses, cause };
    watched.mayActAt = Infinity;
    const outcome = { isEnded: false };
    try {
      await table.declared.update(route, (current) => {
        const canary = canaryOf(current);
        // Another router may have been first, or an operator.
        if (!current || !canary || !isSame(canary, watched.canary)) return current;
        outcome.isEnded = true;
        return withoutCanary(current, this.routeNow(route), randomUUID(), true);
      });
      if (outcome.isEnded) log.warn(facts, "rolled back a canary");
    } catch (error) {
      log.error({ ...facts, error: messageOf(error) }, "cannot roll back a failing canary; still trying");
    }
    watched.mayActAt = performance.now() + RETRY_MS;
  }
}

function isSame(one: Canary, other: Canary): boolean {
  return one.addresses.slice().sort().join() === other.addresses.slice().sort().join();
}

function share(errors: number, requests: number): string {
  return `${errors} of ${requests} (${((100 * errors) / Math.max(requests, 1)).toFixed(1)}%)`;
}

import type { Tally } from "../../../observe/canary-counts.js";

const MIN_REQUESTS = 100;
const MIN_CLIENTS = 3;
const WINDOW_MS = 5 * 60_000;

/** How both sides of one canary have lately answered. */
export class CanaryRecord {
  private current = new Map<number, Tally>();
  private earlier = new Map<number, Tally>();

  constructor(private windowAt: number) {}

  get total(): Tally {
    return sum([...this.current.values(), ...this.earlier.values()]);
  }

  add(tallies: Map<number, Tally>, now: number): void {
    // Old successes must not hide a canary that has begun to fail. A quiet route keeps its counts until they suffice.
    if (now - this.windowAt >= WINDOW_MS && sum([...this.current.values()])[2] >= MIN_REQUESTS) {
      [this.earlier, this.current, this.windowAt] = [this.current, new Map<number, Tally>(), now];
    }
    addTo(this.current, tallies);
  }

  /** The rule must also hold with any one client left out, so that no client can end a canary by itself. */
  get isFailing(): boolean {
    const { total } = this;
    if (total[2] < MIN_REQUESTS || !isWorse(total)) return false;
    const clients = [...addTo(new Map(this.earlier), this.current).values()];
    if (clients.filter((tally) => tally[2] > 0).length < MIN_CLIENTS) return false;
    return clients.every((own) => isWorse(total.map((count, at) => count - own[at]) as Tally));
  }
}

/** Twice the stable side's share of 5xx, and five points higher. In whole numbers, so that the bounds are exact. */
function isWorse([stable, stableErrors, canary, canaryErrors]: Tally): boolean {
  const base = Math.max(stable, 1);
  const [ofCanary, ofStable] = [canaryErrors * base, stableErrors * canary];
  return canary > 0 && ofCanary >= 2 * ofStable && 20 * (ofCanary - ofStable) >= canary * base;
}

function addTo(into: Map<number, Tally>, tallies: Map<number, Tally>): Map<number, Tally> {
  for (const [client, tally] of tallies) into.set(client, sum([tally, into.get(client) ?? [0, 0, 0, 0]]));
  return into;
}

function sum(tallies: Tally[]): Tally {
  return [0, 1, 2, 3].map((at) => tallies.reduce((total, tally) => total + tally[at], 0)) as Tally;
}

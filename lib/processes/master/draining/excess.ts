// The arithmetic of a rebalance.
import type { WorkerWebSockets } from "./websocket-counts.js";

/** The fewest WebSockets to close at each endpoint so that, once they are back, all are as near their shares as sticky ones allow. */
export function excessOf(endpoints: (WorkerWebSockets & { weight?: number })[]): number[] {
  const heaviest = endpoints.reduce((most, { weight = 1 }) => Math.max(most, weight), 1);
  // A level is what the heaviest endpoint holds.
  const shareAt = (level: number, weight = 1): number => Math.floor((level * weight) / heaviest);
  const total = sum(endpoints.map(({ open }) => open));
  const heldAt = (level: number): number =>
    sum(endpoints.map(({ sticky, weight }) => Math.max(shareAt(level, weight), sticky)));
  let level = 0;
  for (let above = total + 1; above - level > 1;) {
    const middle = Math.floor((level + above) / 2);
    if (heldAt(middle) <= total) level = middle;
    else above = middle;
  }
  let oddOnes = total - heldAt(level);
  return endpoints.map(({ open, sticky, weight }) => {
    const share = shareAt(level, weight);
    const keepsOneMore = open > share && sticky <= share && shareAt(level + 1, weight) > share && oddOnes-- > 0;
    return Math.max(open - Math.max(share + Number(keepsOneMore), sticky), 0);
  });
}

/** Shares out `count` closes among workers, in proportion to what each could close. */
export function quotasOf(count: number, byWorker: ReadonlyMap<number, WorkerWebSockets>): Record<number, number> {
  const quotas: Record<number, number> = {};
  let free = sum(Array.from(byWorker.values(), ({ open, sticky }) => open - sticky));
  for (const [pid, { open, sticky }] of byWorker) {
    quotas[pid] = free > 0 ? Math.round((count * (open - sticky)) / free) : 0;
    count -= quotas[pid];
    free -= open - sticky;
  }
  return quotas;
}

export function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

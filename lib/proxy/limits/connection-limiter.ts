import type { Figures } from "./usage.js";

interface Count {
  own: number;
  /** The least that `own` has been since the last tick. */
  lasting: number;
  told: number;
}

/**
 * How much each client or route holds open. Other workers are told only of what has lasted a whole tick, and at once
 * when some of that ends, so that nothing is refused on account of what is long over.
 */
export class ConnectionLimiter {
  private limit = 0;
  private readonly counts = new Map<string, Count>();
  private readonly elsewhere = new Map<string, number>();
  private readonly risen = new Set<string>();
  private readonly fallen = new Map<string, number>();

  constructor(private readonly onFall: () => void) {}

  get isLimited(): boolean {
    return this.limit > 0;
  }

  /** 0 for none. */
  setLimit(limit: number): void {
    if (this.limit === 0 && limit > 0) for (const key of this.counts.keys()) this.risen.add(key);
    this.limit = limit;
  }

  hasRoom(key: string, limit = this.limit): boolean {
    return limit === 0 || (this.counts.get(key)?.own ?? 0) + (this.elsewhere.get(key) ?? 0) < limit;
  }

  /** Other workers hear only of a key that `isLimited`. */
  take(key: string, isLimited = this.limit > 0): void {
    const count = this.counts.get(key);
    if (count) count.own++;
    else this.counts.set(key, { own: 1, lasting: 0, told: 0 });
    if (isLimited) this.risen.add(key);
  }

  free(key: string): void {
    const count = this.counts.get(key);
    if (!count) return;
    count.lasting = Math.min(count.lasting, --count.own);
    if (count.own === 0) {
      this.counts.delete(key);
      this.risen.delete(key);
    }
    if (count.own >= count.told) return;
    this.fallen.set(key, (count.told = count.own));
    this.onFall();
  }

  takeFalls(): Figures {
    const falls = [...this.fallen];
    this.fallen.clear();
    return falls;
  }

  /** Once a tick. */
  takeRises(): Figures {
    const rises: Figures = [];
    for (const key of this.risen) {
      const count = this.counts.get(key) as Count;
      if (count.lasting > count.told) rises.push([key, (count.told = count.lasting)]);
      count.lasting = count.own;
      if (count.told === count.own) this.risen.delete(key);
    }
    return rises;
  }

  setElsewhere(sums: Figures): void {
    for (const [key, sum] of sums) {
      if (sum === 0) this.elsewhere.delete(key);
      else this.elsewhere.set(key, sum);
    }
  }

  forgetElsewhere(): void {
    this.elsewhere.clear();
  }
}

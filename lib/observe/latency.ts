// Durations in buckets, eight to each doubling of microseconds, so a bucket's middle is within 7% of all that it holds.

const SUB_BITS = 3;
const LONGEST_US = 0x7fffffff;

export function bucketOf(ms: number): number {
  const us = Math.min(ms * 1000, LONGEST_US) | 0;
  const shift = Math.max(31 - SUB_BITS - Math.clz32(us), 0);
  return (shift << SUB_BITS) + (us >> shift);
}

/** In milliseconds. */
function middleOf(bucket: number): number {
  const shift = Math.max((bucket >> SUB_BITS) - 1, 0);
  return ((bucket - (shift << SUB_BITS) + 0.5) * 2 ** shift) / 1000;
}

/** A weight at which a request no longer matters. */
const FORGOTTEN = 0.01;

/** Durations in which the recent ones weigh more. */
export class DecayingHistogram {
  private readonly weights = new Map<number, number>();

  add(bucket: number, count: number): void {
    this.weights.set(bucket, (this.weights.get(bucket) ?? 0) + count);
  }

  addAll(other: DecayingHistogram): void {
    for (const [bucket, weight] of other.weights) this.add(bucket, weight);
  }

  fade(factor: number): void {
    for (const [bucket, weight] of this.weights) {
      if (weight * factor < FORGOTTEN) this.weights.delete(bucket);
      else this.weights.set(bucket, weight * factor);
    }
  }

  /** In milliseconds; 0 when it is empty. */
  percentile(percent: number): number {
    const buckets = [...this.weights].sort(([a], [b]) => a - b);
    let left = (buckets.reduce((sum, [, weight]) => sum + weight, 0) * percent) / 100;
    for (const [bucket, weight] of buckets) if ((left -= weight) <= 0) return middleOf(bucket);
    return 0;
  }
}

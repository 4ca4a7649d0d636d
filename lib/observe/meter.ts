import { DecayingHistogram } from "./latency.js";

/** How often `tick` is to be called, on meters and on recent counts. */
export const TICK_SECONDS = 5;
export const TICKS_A_MINUTE = 60 / TICK_SECONDS;
const RATE_MINUTES = [1, 5, 15];
/** A request's weight among the percentiles halves in about 45 s, as in gorouter. */
const FADE = Math.exp(-0.015 * TICK_SECONDS);

/** Some of the requests that reached an endpoint: how many in all, and how fast lately. */
export class Meter {
  requests = 0;
  readonly responses = { responses_2xx: 0, responses_3xx: 0, responses_4xx: 0, responses_5xx: 0, responses_xxx: 0 };
  /** Requests a second, as moving averages over 1, 5 and 15 minutes. Null until the first tick. */
  rates: number[] | null = null;
  readonly latency = new DecayingHistogram();
  idleTicks = 0;
  /** The last minute by ticks, the current one first. */
  private readonly minute = [{ requests: 0, milliseconds: 0 }];

  add(status: number, bucket: number, requests: number, milliseconds: number): void {
    this.requests += requests;
    this.responses[CLASSES[Math.floor(status / 100)] ?? "responses_xxx"] += requests;
    this.latency.add(bucket, requests);
    this.minute[0].requests += requests;
    this.minute[0].milliseconds += milliseconds;
    this.idleTicks = 0;
  }

  tick(): void {
    const rate = this.minute[0].requests / TICK_SECONDS;
    this.rates = RATE_MINUTES.map((minutes, index) => {
      const before = this.rates?.[index] ?? rate;
      return rate + (before - rate) * Math.exp(-1 / (minutes * TICKS_A_MINUTE));
    });
    this.latency.fade(FADE);
    if (this.minute.unshift({ requests: 0, milliseconds: 0 }) > TICKS_A_MINUTE) this.minute.pop();
    this.idleTicks++;
  }

  lastMinute(of: "requests" | "milliseconds"): number {
    return this.minute.reduce((sum, tick) => sum + tick[of], 0);
  }
}

const CLASSES = [undefined, undefined, "responses_2xx", "responses_3xx", "responses_4xx", "responses_5xx"] as const;

/** Counts by name over the last few ticks. A name is forgotten with its last count. */
export class RecentCounts {
  readonly sums = new Map<string, number>();
  /** The current one first. */
  private readonly slices: { since: number; counts: Map<string, number> }[];

  constructor(
    private readonly ticks: number,
    now: number,
  ) {
    this.slices = [{ since: now, counts: new Map() }];
  }

  add(name: string, count: number): void {
    const { counts } = this.slices[0];
    counts.set(name, (counts.get(name) ?? 0) + count);
    this.sums.set(name, (this.sums.get(name) ?? 0) + count);
  }

  tick(now: number): void {
    this.slices.unshift({ since: now, counts: new Map() });
    for (const { counts } of this.slices.splice(this.ticks)) {
      for (const [name, count] of counts) {
        const left = (this.sums.get(name) as number) - count;
        if (left === 0) this.sums.delete(name);
        else this.sums.set(name, left);
      }
    }
  }

  /** The time that the sums cover; a second at least, so that they can be divided by it. */
  seconds(now: number): number {
    return Math.max((now - this.slices[this.slices.length - 1].since) / 1000, 1);
  }

  /** The names with the highest sums, of those with `least` or more. */
  top(most: number, least = 0): [name: string, sum: number][] {
    let top: [string, number][] = [];
    const trim = (): typeof top => top.sort(([, a], [, b]) => b - a).slice(0, most);
    for (const entry of this.sums) if (entry[1] >= least && top.push(entry) > 2 * most) top = trim();
    return trim();
  }
}

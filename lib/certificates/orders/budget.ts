import { type Attempt, type Backoff, HOUR, type OrderRecord, WEEK } from "./records.js";

export interface Limits {
  accountLimit: number;
  domainLimit: number;
}

/** How full a limit may be when each kind of order is placed. The rest is for other clients of the same domain. */
const SHARES = { renewal: 0.95, operator: 0.8, bus: 0.6 };
/** How much of a limit one app may take. */
const APP_SHARE = 0.2;
/** A name that has failed stops at this part of its share, so that it cannot hold back those that work. */
const RETRY_SHARE = 0.5;
/** Let's Encrypt allows five of each. */
const FAILED_VALIDATIONS_AN_HOUR = 4;
const DUPLICATES_A_WEEK = 4;
const ACCOUNT_WINDOW = 3 * HOUR;

export interface Hold {
  until: number;
  reason: string;
}

export interface Purchase extends Omit<Attempt, "outcome"> {
  isRetry: boolean;
  /** From then on a renewal cannot be put off, however many there have been: the certificates' life sets their pace. */
  overdueAt: number;
}

/** When fewer than `allowed` of the sorted `times` will be in the window. */
function roomAt(times: number[], allowed: number, window: number): number {
  return (times.at(-Math.max(Math.floor(allowed), 1)) ?? -Infinity) + window;
}

/** The counters that an attempt adds to. An authority counts orders by account, and only new certificates by domain. */
function countersOf({ directory, domain, app, isRenewal, outcome }: Attempt): string[] {
  const totals = [`orders ${directory}`];
  if (!isRenewal && (outcome === "open" || outcome === "issued")) totals.push(`certificates ${directory} ${domain}`);
  return app === null || isRenewal ? totals : totals.flatMap((counter) => [counter, `${counter} ${app}`]);
}

/**
 * Adds up the order records of all names. Its windows slide, which is never laxer than the token buckets of the same
 * size that Let's Encrypt uses.
 */
export class Budget {
  private readonly counters = new Map<string, number[]>();
  /** By authority, or authority and domain: the back-offs that hold for other names too. */
  private readonly pauses = new Map<string, Set<Backoff>>();

  replace(former: OrderRecord, next: OrderRecord): void {
    for (const attempt of former.attempts) for (const key of countersOf(attempt)) this.uncount(key, attempt.at);
    for (const attempt of next.attempts) for (const key of countersOf(attempt)) this.count(key, attempt.at);
    for (const backoff of former.backoffs) this.pausesLike(backoff)?.delete(backoff);
    for (const backoff of next.backoffs) this.pausesLike(backoff)?.add(backoff);
  }

  /** The back-offs of any name that `purchase` has to heed. */
  pausesFor({ directory, domain, isRenewal, at }: Purchase): Backoff[] {
    return [directory, ...(isRenewal ? [] : [`${directory} ${domain}`])].flatMap((key) => {
      const pauses = this.pauses.get(key) ?? new Set();
      for (const pause of pauses) if (pause.until <= at) pauses.delete(pause);
      return [...pauses];
    });
  }

  /** The limit that clears last, or null if `purchase` fits them all. `history` is that of its own name. */
  holdOn(purchase: Purchase, history: Attempt[], { accountLimit, domainLimit }: Limits): Hold | null {
    const { directory, domain, app, isRenewal } = purchase;
    const share = SHARES[isRenewal ? "renewal" : app === null ? "operator" : "bus"];
    const orders = accountLimit * (purchase.isRetry && !isRenewal ? RETRY_SHARE : 1);
    const counted = (key: string): number[] => this.counters.get(key) ?? [];
    const own = (outcome: Attempt["outcome"]): number[] =>
      history.filter((one) => one.directory === directory && one.outcome === outcome).map(({ at }) => at);
    let hold: Hold | null = null;
    const check = (times: number[], allowed: number, window: number, what: string, latest = Infinity): void => {
      const until = Math.min(roomAt(times, allowed, window), latest);
      if (until > (hold?.until ?? purchase.at)) hold = { until, reason: `the budget of ${what} is spent` };
    };
    const [account, certificates] = [`orders ${directory}`, `certificates ${directory} ${domain}`];
    check(counted(account), orders * share, ACCOUNT_WINDOW, "orders (acme.account_limit)");
    check(own("invalid"), FAILED_VALIDATIONS_AN_HOUR, HOUR, "failed validations for this name");
    check(own("issued"), DUPLICATES_A_WEEK, WEEK, "certificates for this name", purchase.overdueAt);
    if (isRenewal) return hold;
    check(counted(certificates), domainLimit * share, WEEK, `certificates for ${domain} (acme.domain_limit)`);
    if (app === null) return hold;
    check(counted(`${account} ${app}`), orders * APP_SHARE, ACCOUNT_WINDOW, "this app's orders");
    check(counted(`${certificates} ${app}`), domainLimit * APP_SHARE, WEEK, `this app's certificates for ${domain}`);
    return hold;
  }

  private count(key: string, at: number): void {
    const times = this.counters.get(key) ?? [];
    this.counters.set(key, times);
    times.splice(firstFrom(times, at), 0, at);
  }

  private uncount(key: string, at: number): void {
    const times = this.counters.get(key) ?? [];
    times.splice(firstFrom(times, at), 1);
    if (times.length === 0) this.counters.delete(key);
  }

  private pausesLike({ scope, directory, domain }: Backoff): Set<Backoff> | undefined {
    if (scope === "name") return undefined;
    const key = scope === "domain" ? `${directory} ${domain}` : directory;
    if (!this.pauses.has(key)) this.pauses.set(key, new Set());
    return this.pauses.get(key);
  }
}

function firstFrom(times: number[], at: number): number {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] < at) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Decides whether a name may be ordered now, where, and with which challenge. It does no I/O.
import type { Settings } from "../../config/router-settings.js";
import type { ChallengeType } from "../acme/job.js";
import type { Hold, Purchase } from "./budget.js";
import { accountName, type Ledger } from "./ledger.js";
import { isWildcard } from "./names.js";
import type { Backoff, OrderRecord } from "./records.js";
import { lastThirdAt } from "./renewal.js";

/** An open order is given up for the other authority after this many failures. */
const RESUMES_BEFORE_FALLBACK = 3;
/** A reload ends a back-off only this far, so that reloads on a timer cannot get a name paused. */
const MOST_WAIVED_FAILURES = 100;

export const DISK_RETRY_MS = 2000;

export type OrderSettings = Pick<Settings, "acme" | "http">;

export interface Need {
  name: string;
  domain: string;
  /** The app that has the route. Null for the operator. */
  app: string | null;
}

export interface Plan {
  purchase: Purchase;
  challenges: ChallengeType[];
  /** It goes on with the open order, and spends nothing. */
  resumes: boolean;
}

export interface Situation {
  settings: OrderSettings;
  ledger: Ledger;
  now: number;
  reloadedAt: number;
}

export function directoriesOf({ acme }: OrderSettings): string[] {
  return acme.fallback === null || acme.fallback === acme.directory
    ? [acme.directory]
    : [acme.directory, acme.fallback];
}

export function failuresOf({ backoffs }: OrderRecord, directory?: string): number {
  return backoffs.reduce(
    (sum, one) => sum + (directory === undefined || one.directory === directory ? one.failures : 0),
    0,
  );
}

/** The one to try is first. The hook can prove any name in its zone, so an app's name never reaches it. */
function challengesFor(
  { name, app }: Need,
  { acme, http }: OrderSettings,
  next: ChallengeType | null,
): ChallengeType[] {
  const byHook: ChallengeType[] = acme.dnsHook !== null && app === null ? ["dns-01"] : [];
  if (isWildcard(name)) return byHook;
  const all: ChallengeType[] = [...(http ? (["http-01"] as const) : []), "tls-alpn-01", ...byHook];
  const first = Math.max(next ? all.indexOf(next) : 0, 0);
  return [...all.slice(first), ...all.slice(0, first)];
}

export function planOrder(need: Need, situation: Situation): Plan | Hold {
  const { settings, ledger, now } = situation;
  const { name, domain, app } = need;
  const record = ledger.orderOf(name);
  const challenges = challengesFor(need, settings, record.challenge);
  if (challenges.length === 0) return { until: Infinity, reason: "a wildcard needs acme.dns_hook" };
  const { files } = ledger;
  const fault = files.whyUntouchable(`certificate/${name}`) ?? files.whyUntouchable(`order/${name}`);
  if (fault) return { until: Infinity, reason: fault };
  if (files.trouble) return { until: now + DISK_RETRY_MS, reason: files.trouble };

  const directories = directoriesOf(settings);
  const openAt = record.open?.progress && directories.includes(record.open.directory) ? record.open.directory : null;
  const staysPut = openAt !== null && failuresOf(record, openAt) < RESUMES_BEFORE_FALLBACK;
  const certificate = ledger.certificates.get(name);
  const isLatest = record.attempts.every(
    ({ at, outcome }) => outcome !== "issued" || at <= (certificate?.updatedAt ?? 0),
  );
  const holds: Hold[] = [];
  for (const directory of staysPut ? [openAt] : directories) {
    const isRenewal = certificate?.directory === directory;
    const overdueAt = isRenewal && isLatest ? lastThirdAt(certificate) : Infinity;
    const isRetry =
      record.attempts.some(({ outcome }) => outcome === "invalid" || outcome === "failed") && failuresOf(record) > 0;
    const purchase = { at: now, directory, domain, app, isRenewal, overdueAt, isRetry };
    const resumes = directory === openAt;
    const hold = holdAt(purchase, record, resumes, situation);
    if (!hold) return { purchase, challenges, resumes };
    holds.push(hold);
  }
  return holds.reduce((soonest, hold) => (hold.until < soonest.until ? hold : soonest));
}

function holdAt(purchase: Purchase, record: OrderRecord, resumes: boolean, situation: Situation): Hold | null {
  const { settings, ledger, now, reloadedAt } = situation;
  const fault = ledger.files.whyUntouchable(`account/${accountName(purchase.directory)}`);
  if (fault) return { until: Infinity, reason: fault };
  const isWaived = ({ isDemanded, failedAt, failures, scope }: Backoff): boolean =>
    !isDemanded &&
    failedAt < reloadedAt &&
    (scope === "authority" || (purchase.app === null && failures < MOST_WAIVED_FAILURES));
  const own = record.backoffs.filter(({ directory }) => directory === purchase.directory);
  const waits = [...own, ...ledger.budget.pausesFor(purchase)].filter((one) => one.until > now && !isWaived(one));
  const spent = resumes ? null : ledger.budget.holdOn(purchase, record.attempts, settings.acme);
  return waits.reduce(
    (last, { until, error }) => (last && last.until >= until ? last : { until, reason: error }),
    spent,
  );
}

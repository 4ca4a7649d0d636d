import type { AcmeFailure } from "../acme/error.js";
import { type Backoff, HOUR, WEEK } from "./records.js";

const MINUTE = 60_000;
/** Let's Encrypt pauses a name after 1,152 failures in a row, and forgives one a day. One a day never gets there. */
const NAME_DELAYS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 24 * HOUR];
const OUTAGE_DELAYS = [5000, 30_000, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE];
/** For a limit that comes with no `Retry-After`. */
const LIMIT_DELAY = HOUR;
/** No published limit has a longer window. */
const LONGEST_DEMAND = WEEK;
const SHORTEST_DELAY = 1000;
/** A failed renewal is tried again within this part of the life that is left. */
const RENEWAL_RETRY_PART = 1 / 8;

export interface FailedAttempt {
  name: string;
  domain: string;
  directory: string;
  /** In a row, with this one. */
  failures: number;
  wasPlaced: boolean;
  /** How many kinds of challenge the name can be tried with. */
  challenges: number;
  /** Of the certificate that is being served. */
  notAfter: number | null;
}

export function backoffAfter(failure: AcmeFailure, attempt: FailedAttempt, now: number): Backoff {
  const { directory, domain, failures } = attempt;
  const demand = Math.min(failure.retryAt ?? 0, now + LONGEST_DEMAND);
  const isLimit = failure.kind === "rate_limited";
  const delay = isLimit ? limitDelay(failure, failures) : ownDelay(failure, attempt, now);
  return {
    directory,
    domain,
    failures,
    failedAt: now,
    until: Math.max(now + delay, demand),
    isDemanded: isLimit || demand > now,
    scope: scopeOf(failure, attempt),
    error: failure.message,
  };
}

/** A refused order is not counted in the budget, so a `Retry-After` that is always past must not set the pace. */
function limitDelay({ retryAt }: AcmeFailure, failures: number): number {
  if (retryAt === null) return LIMIT_DELAY;
  return failures === 1 ? SHORTEST_DELAY : OUTAGE_DELAYS[Math.min(failures - 2, OUTAGE_DELAYS.length - 1)];
}

function ownDelay(
  { kind }: AcmeFailure,
  { failures, wasPlaced, challenges, notAfter }: FailedAttempt,
  now: number,
): number {
  // Often only one of the two ports is open, so each kind of challenge gets its first try at once.
  const step = kind === "validation" ? failures - challenges : failures - 1;
  if (step < 0) return 0;
  // An order that is left open is taken up again, but one that keeps failing must not be tried for ever at that pace.
  const isOutage = kind === "unreachable" && (!wasPlaced || failures <= OUTAGE_DELAYS.length);
  const delays = isOutage ? OUTAGE_DELAYS : NAME_DELAYS;
  const delay = delays[Math.min(step, delays.length - 1)];
  if (notAfter === null || notAfter <= now) return delay;
  return Math.min(delay, Math.max(Math.round((notAfter - now) * RENEWAL_RETRY_PART), OUTAGE_DELAYS[0]));
}

/** ACME has no field that says which limit was met, so that is read from the text. In doubt, every name waits. */
function scopeOf({ kind, message }: AcmeFailure, { name, domain, wasPlaced }: FailedAttempt): Backoff["scope"] {
  if (kind === "account" || (kind === "unreachable" && !wasPlaced)) return "authority";
  if (kind !== "rate_limited") return "name";
  if (/exact set|failed authorizations|prevented from requesting/i.test(message)) return "name";
  if (name !== domain && message.includes(name)) return "name";
  return message.includes(domain) ? "domain" : "authority";
}

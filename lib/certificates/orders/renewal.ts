import type { RenewalInfo } from "../acme/job.js";
import { sha256 } from "./record-files.js";
import { type CertificateFacts, HOUR } from "./records.js";

const MINUTE = 60_000;
const USUAL_CHECK = 6 * HOUR;
const LONGEST_CHECK = 24 * HOUR;
/** Checks gather at multiples of this, so that one ACME process makes many. */
const CHECK_GRID = 10 * MINUTE;

/** An authority may date a certificate back, which would make a short one due as soon as it came. */
function lifeOf({ notBefore, notAfter, updatedAt }: CertificateFacts): number {
  return notAfter - Math.max(notBefore, updatedAt);
}

/** From 0 to 1: spreads certificates out, and is the same on every router and after a restart. */
function spreadOf(name: string, { notAfter }: CertificateFacts): number {
  return parseInt(sha256(`${name} ${notAfter}`).slice(0, 8), 16) / 2 ** 32;
}

export function lastThirdAt(certificate: CertificateFacts): number {
  return Math.round(certificate.notAfter - lifeOf(certificate) / 3);
}

/** A moment in the authority's window (RFC 9773 §4.2), but early enough to leave time for failures. */
export function renewalAt(name: string, certificate: CertificateFacts, window: RenewalInfo | null): number {
  if (!window) return lastThirdAt(certificate);
  const chosen = window.start + (window.end - window.start) * spreadOf(name, certificate);
  return Math.round(Math.min(chosen, certificate.notAfter - lifeOf(certificate) / 6));
}

/** A restart does not ask about all certificates at once. */
export function firstCheckAt(name: string, certificate: CertificateFacts, now: number): number {
  return onGrid(now, Math.min(HOUR, lifeOf(certificate) / 20) * spreadOf(name, certificate));
}

/** `window` is null if the authority has no answer. */
export function nextCheckAt(window: RenewalInfo | null, now: number): number {
  return onGrid(now, window ? Math.min(Math.max(window.retryAt - now, MINUTE), LONGEST_CHECK) : USUAL_CHECK);
}

function onGrid(now: number, delay: number): number {
  return delay < CHECK_GRID ? now + delay : Math.ceil((now + delay) / CHECK_GRID) * CHECK_GRID;
}

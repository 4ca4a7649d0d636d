import { FAILURES, type Outcome } from "../../proxy/failures.js";

/** A 5xx from anyone, or a response that its backend broke off, whatever its status was. */
export function isError(status: number, cause: string): boolean {
  return status >= 500 || (FAILURES as Record<string, Outcome | undefined>)[cause]?.endedBy === "backend";
}

/** Keeps the feed's numbers short. */
export function rounded(value: number): number {
  return Math.round(value * 100) / 100;
}

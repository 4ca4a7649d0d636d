// Whose turn it is in an exchange in which nothing moves, and how long it may take.
import type { Timeouts } from "../config/settings.js";

/** The failure that follows if nothing more happens. */
export type Stall = "client_closed" | "body_timeout" | "response_timeout";

export function stallTimeout(stall: Stall, timeouts: Timeouts): number {
  if (stall === "response_timeout") return timeouts.response;
  return stall === "body_timeout" ? timeouts.client : timeouts.halfClosed;
}

/** For the log, since `client_closed` has other grounds too. */
export function stallDetail(stall: Stall): string {
  return stall === "client_closed" ? "timeouts.half_closed" : "";
}

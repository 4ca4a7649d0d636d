import type { RouteOptions } from "../routing/changes.js";
import type { Registration } from "./announcement.js";
import { isLive, type LiveSource, NO_OPTIONS, type Reservation, type RouteRecord } from "./route.js";

/** A change to what heartbeats keep alive. A later entry about the same thing replaces an earlier one. `op` goes to disk. */
export type JournalEntry =
  | Put
  | { op: "remove"; source: LiveSource; routes: string[]; address: string }
  | { op: "options"; route: string; options: RouteOptions }
  /** What the source holds was true at this time, but for restored bindings. Like the other times, it is since 1970. */
  | { op: "confirmed"; source: LiveSource; at: number }
  /** The router was not running for a while. Later confirmations say nothing of a binding until it is put again. */
  | { op: "restarted" }
  /** The route's URI is kept for it. */
  | ({ op: "reserved" } & Reservation)
  /** It is no longer kept, before its time is up. */
  | { op: "freed"; route: string }
  /** The ages of heartbeats. Like `vacant`, a note for the next master. */
  | { op: "silent"; source: LiveSource; endpoints: HeartbeatAge[] }
  /** The route lost its last endpoint at this time. It is a note for the next master, and not for the registry. */
  | { op: "vacant"; route: string; at: number };

/** For how many milliseconds an endpoint has had no heartbeat. */
export type HeartbeatAge = [route: string, address: string, ms: number];

export interface Put {
  op: "put";
  source: LiveSource;
  routes: string[];
  registration: Registration;
  /** A message that says exactly this, if one is at hand. */
  original?: Uint8Array;
  /** Only for a restored binding that has had no heartbeat since. */
  confirmedAt?: number;
}

/** The entries that restore a route which has endpoints. */
export function entriesOfRoute(route: RouteRecord): JournalEntry[] {
  const { key, announced } = route;
  const entries: JournalEntry[] = [];
  for (const { source, registration, confirmedAt } of route.bindings()) {
    if (isLive(source)) entries.push({ op: "put", source, routes: [key], registration, confirmedAt });
  }
  if (announced !== NO_OPTIONS) entries.push({ op: "options", route: key, options: announced });
  return entries;
}

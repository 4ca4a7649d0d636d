import { Durations, type Labels } from "../../../observe/exposition.js";

/** No route's key starts with a bracket of this kind. */
export const NO_ROUTE = "(none)";
export const OTHER_ROUTES = "(other)";

/** Prometheus sees no rise in a series that first appears with its count in it, so these are there from the start. */
const OUTAGE_STATUSES = ["500", "502", "503", "504"];
const OUTAGE_CAUSES = ["connect_failed", "connect_timeout", "backend_closed", "backend_reset", "response_timeout"];

export type Breakdown = Map<string, number>;

export const BREAKDOWNS = ["statuses", "failures", "closes"] as const;
const SUMS = ["retries", "bytesIn", "bytesOut", "framesIn", "framesOut"] as const;

/** All that is counted under one value of the label `route`. */
export class RouteSeries {
  readonly labels: Labels;
  readonly statuses: Breakdown = new Map();
  readonly failures: Breakdown = new Map();
  readonly closes: Breakdown = new Map();
  readonly request = new Durations();
  readonly backend = new Durations();
  retries = 0;
  bytesIn = 0;
  bytesOut = 0;
  framesIn = 0;
  framesOut = 0;

  constructor(route: string) {
    this.labels = { route };
    if (route === NO_ROUTE) return;
    for (const status of OUTAGE_STATUSES) this.statuses.set(status, 0);
    for (const cause of OUTAGE_CAUSES) this.failures.set(cause, 0);
  }

  /** `other` may come from another master, without its methods. */
  addAll(other: RouteSeries): this {
    for (const name of BREAKDOWNS) for (const [key, count] of other[name]) addTo(this[name], key, count);
    for (const name of SUMS) this[name] += other[name];
    this.request.addAll(other.request);
    this.backend.addAll(other.backend);
    return this;
  }
}

export function addTo<K>(sums: Map<K, number>, key: K, count: number): void {
  sums.set(key, (sums.get(key) ?? 0) + count);
}

export function sumOf(breakdown: Breakdown): number {
  let sum = 0;
  for (const count of breakdown.values()) sum += count;
  return sum;
}

import { groupOf, type RequestEvent } from "../request-event.js";
import type { FailureRow } from "./protocol.js";
import type { DashboardSource } from "./source.js";

const MAX_ROWS = 30;
/** Of one route and cause, so that a flood of one kind hides no other. */
const MAX_ALIKE = 3;

/** The newest first, of one route or of all. */
export function recentFailures({ workers }: DashboardSource, route?: string): FailureRow[] {
  const rows: FailureRow[] = [];
  const alike = new Map<string, number>();
  for (const event of workers.requests.failures({ route })) {
    const group = groupOf(event);
    const count = (alike.get(group) ?? 0) + 1;
    alike.set(group, count);
    if (count <= MAX_ALIKE && rows.push(rowOf(event)) === MAX_ROWS) break;
  }
  return rows;
}

/** The log calls an app's own 500 `complete`, which would read as a success here. */
export function causeOf({ cause, status }: { cause: string | null; status: number | null }): string | null {
  return cause === "complete" ? `the app answered ${status}` : cause;
}

function rowOf(event: RequestEvent): FailureRow {
  const { time, status, method, host, path, route, endpoint, detail, request_id } = event;
  // A query may hold a token, and a monitor's password is enough to read this.
  const request = `${method} ${host}${path.split("?", 1)[0]}`.trim();
  return { at: time, status, request, route, endpoint, cause: causeOf(event), detail, requestId: request_id };
}

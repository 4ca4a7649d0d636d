import type { TableChange } from "../routing/changes.js";

/** Routes in one message to a worker, which serves nothing while it applies them. */
const BATCH_ROUTES = 500;

/** A worker serves between two batches, so none ends where the table is only half true. */
export function* inBatches(changes: Iterable<TableChange>): Generator<TableChange[]> {
  let batch: TableChange[] = [];
  let routes = 0;
  let cause: "put" | "remove" | null = null;
  for (const change of changes) {
    // A route's options may be all that guards it, and a route that falls vacant must not answer 404 first.
    const isSequel: boolean =
      (cause === "put" && (change.op === "options" || change.op === "resolve")) ||
      (cause === "remove" && change.op === "vacancy" && change.isVacant) ||
      (cause === "remove" && change.op === "reservation" && change.isReserved);
    if (routes >= BATCH_ROUTES && !isSequel) {
      yield batch;
      batch = [];
      routes = 0;
    }
    if (!isSequel) cause = change.op === "put" || change.op === "remove" ? change.op : null;
    batch.push(change);
    routes += "routes" in change ? change.routes.length : 1;
  }
  if (batch.length > 0) yield batch;
}

import type { TableChange } from "../routing/changes.js";

/** Routes in one message to a worker, which serves nothing while it applies them. */
const BATCH_ROUTES = 100;

/** A worker serves between two batches, so none ends where the table is only half true. */
export function* inBatches(changes: Iterable<TableChange>): Generator<TableChange[]> {
  let batch: TableChange[] = [];
  let routes = 0;
  let cause: TableChange | null = null;
  for (const change of changes) {
    const isSequel: boolean = cause !== null && belongsWith(cause, change);
    if (routes >= BATCH_ROUTES && !isSequel) {
      yield batch;
      batch = [];
      routes = 0;
    }
    if (!isSequel) cause = change;
    batch.push(change);
    routes += "routes" in change ? change.routes.length : 1;
  }
  if (batch.length > 0) yield batch;
}

/** A route's options may be all that guards it, and its state is what keeps its requests from another app. */
function belongsWith(cause: TableChange, change: TableChange): boolean {
  if (cause.op === "put") return change.op === "options" || change.op === "resolve" || change.op === "health";
  return cause.op === "remove" && "route" in change && cause.routes.includes(change.route);
}

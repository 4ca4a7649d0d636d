import type { TableChange } from "../routing/changes.js";
import type { RouteMap } from "./route-map.js";
import { NO_OPTIONS } from "./route.js";

/**
 * Adds what a worker of e6ea517 needs during an upgrade. It knows a route's state as a "vacancy", and forgets a route's
 * options with its last endpoint. Workers of either release skip an `op` that they do not know.
 */
export function withLegacyChanges(changes: TableChange[], routes: RouteMap): TableChange[] {
  return changes.flatMap((change) => [change, ...(legacyChanges(change, routes) as TableChange[])]);
}

function legacyChanges(change: TableChange, routes: RouteMap): object[] {
  if (change.op === "state") {
    const { route, state } = change;
    return [{ op: "vacancy", route, isVacant: state !== "gone", isAwaited: state === "awaited" }];
  }
  if (change.op !== "put") return [];
  return change.routes.flatMap((route) => {
    const options = routes.get(route)?.options ?? NO_OPTIONS;
    return options === NO_OPTIONS ? [] : { op: "options", route, options };
  });
}

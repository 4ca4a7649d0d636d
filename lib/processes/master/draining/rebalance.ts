import { OperatorError } from "../../../base/errors.js";
import { isHashing } from "../../../routing/balancing.js";
import type { RebalancePlan } from "../../ipc/control-messages.js";
import { excessOf, quotasOf, sum } from "./excess.js";
import type { MasterParts } from "../parts.js";
import type { WebSocketCounts } from "./websocket-counts.js";

/** The rebalances that are under way, one for each route. */
export class Rebalances {
  private readonly byRoute = new Map<string, { addresses: string[]; timer: NodeJS.Timeout }>();

  constructor(
    private readonly parts: MasterParts,
    private readonly webSocketCounts: WebSocketCounts,
  ) {}

  begin(route: string, over: number): RebalancePlan {
    const plan = rebalance(this.parts, this.webSocketCounts, route, over);
    this.forget(route);
    if (plan.closing === 0) return plan;
    const timer = setTimeout(() => this.forget(route), over).unref();
    this.byRoute.set(route, { addresses: plan.endpoints.map(({ address }) => address), timer });
    return plan;
  }

  /**
   * Cancels a rebalance that includes this endpoint, since closed clients would only return to the endpoints that they
   * left.
   */
  onOutOfService(route: string, address: string): void {
    const { addresses } = this.byRoute.get(route) ?? {};
    if (!addresses?.includes(address)) return;
    this.forget(route);
    for (const address of addresses) this.parts.workers.broadcast({ type: "spare", route, address });
    this.parts.log.info({ route, address }, "ended a rebalance early");
  }

  private forget(route: string): void {
    clearTimeout(this.byRoute.get(route)?.timer);
    this.byRoute.delete(route);
  }
}

/** Has the workers close the excess WebSockets of a route's endpoints. It replaces an earlier rebalance of the route. */
function rebalance(parts: MasterParts, webSocketCounts: WebSocketCounts, route: string, over: number): RebalancePlan {
  const { table, workers, log, occurrences } = parts;
  const bindings = table.registry.routes.get(route)?.endpoints();
  if (!bindings) throw new OperatorError(`there is no route ${route}\n\`router2g routes\` lists those that there are.`);
  if (isHashing(table.registry.routes.get(route)?.options.balancing)) {
    throw new OperatorError(
      `${route} is balanced by a hash, so a client that is closed comes back to the endpoint for its key\nUse \`router2g drain\` to empty an endpoint.`,
    );
  }
  const served = Array.from(bindings, (binding) => binding.registration).filter(
    ({ address }) => !table.drained.has(route, address),
  );
  // Only endpoints that a returning client could be sent to.
  const well = served.filter(
    ({ address }) =>
      !table.down.has(route, address) && (workers.requests.endpoints.stateOf(address).rests_until ?? 0) < Date.now(),
  );
  const near = parts.settings().proxy.preferZone ? well.filter(({ endpoint }) => endpoint.isNear) : [];
  const candidates = near.length > 0 ? near : well;
  const loads = candidates.map(({ address }) => {
    const byWorker = [...webSocketCounts.byWorkerAt(route, address).values()];
    return { address, open: sum(byWorker.map((it) => it.open)), sticky: sum(byWorker.map((it) => it.sticky)) };
  });
  const weighted = loads.map((load, index) => ({ ...load, weight: candidates[index].endpoint.weight }));
  const endpoints = excessOf(weighted).map((closing, index) => ({ ...loads[index], closing }));

  for (const { address } of served) workers.broadcast({ type: "spare", route, address });
  for (const { address, closing } of endpoints) {
    if (closing === 0) continue;
    const quotas = quotasOf(closing, webSocketCounts.byWorkerAt(route, address));
    workers.broadcast({ type: "dismiss", route, address, over, quotas });
  }
  const closing = sum(endpoints.map((it) => it.closing));
  occurrences.add("rebalance");
  log.info({ route, closing, over_ms: over }, "rebalancing a route");
  return { route, over_ms: over, closing, endpoints };
}

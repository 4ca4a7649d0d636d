// The requests in flight. They are found through their deadlines, so no separate list is kept.
import { Exchange } from "../../proxy/exchange.js";
import type { Failure } from "../../proxy/failures.js";
import type { Proxy } from "../../proxy/proxy.js";

export function openExchanges({ deadlines }: Proxy): Exchange[] {
  return deadlines.all().filter((timed) => timed instanceof Exchange);
}

/** A tunnel that is not a WebSocket counts as a request, since the router has no way to ask it to close. */
export function countRequests(proxy: Proxy, route: string, address: string): number {
  const exchanges = openExchanges(proxy).filter(
    ({ attempts }) => attempts?.endpoint.backend.address === address && attempts.plan.route.key === route,
  );
  return exchanges.length + proxy.counters.tunnels.othersAt(route, address);
}

export function cutRequests(proxy: Proxy, cause: Failure): void {
  for (const exchange of openExchanges(proxy)) {
    try {
      exchange.fail(cause);
    } catch (error) {
      proxy.reportException(error);
    }
  }
}

// A request's way from its head to an endpoint. `Exchange` takes it on from there.
import { Refusal } from "./failures.js";
import { type FilterHost, runFilters } from "./filter.js";
import { matchRoute, NO_ROUTE } from "./match-route.js";
import type { Proxy } from "./proxy.js";
import { UpstreamPlan } from "./upstream-plan.js";

/** An `Exchange`, or the dry run of `explain`. */
export interface ServedRequest extends FilterHost {
  readonly proxy: Proxy;
  forward(plan: UpstreamPlan): void;
}

export function serve(served: ServedRequest): void {
  const { proxy, request, client } = served;
  const challenge = proxy.challenges.hasHttp ? proxy.challenges.responseTo(request) : null;
  if (challenge !== null) return served.answer(challenge);

  const match = matchRoute(proxy, request, client);
  served.route = match instanceof Refusal ? null : match;
  served.firstRoute ??= served.route;
  const filters = proxy.filters.of(served).request;
  served.plan = new UpstreamPlan(served.route ?? NO_ROUTE, request, proxy.settings, served.options);

  // Some filters, such as the limits on clients, also hold for a request that has no route.
  runFilters(filters, served, served.plan, match instanceof Refusal ? refuseWith(match) : forward);
}

function forward(served: ServedRequest, plan: UpstreamPlan): void {
  served.forward(plan);
}

function refuseWith(refusal: Refusal): (served: ServedRequest) => void {
  return (served) => served.answer(refusal);
}

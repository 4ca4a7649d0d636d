// Splits a route's clients between its canary and its other endpoints, and counts how each side answers.
import type { Filter, RequestContext } from "../proxy/filter.js";
import { keyOf } from "../proxy/limits/limiter.js";
import type { Proxy } from "../proxy/proxy.js";
import { Field } from "../protocols/http/known-fields.js";
import { RouteServiceHop, type UpstreamPlan } from "../proxy/upstream-plan.js";
import type { Endpoint } from "../routing/backend.js";

/**
 * It holds a number from 0 to 99, and those below the weight go to the canary. So it means the same on every router, and
 * a higher weight moves nobody back.
 */
const COOKIE = "router2g-canary";
const LOT = /(?:^|;) *router2g-canary=(\d\d?) *(?:;|$)/;

interface Choice {
  addresses: readonly string[];
  /** Null if the client has the cookie. */
  newLot: number | null;
  /** The canary was tried, and could not be reached. */
  wasUnreachable: boolean;
}

export default (proxy: Proxy): Filter => {
  const choices = new WeakMap<UpstreamPlan, Choice>();

  return {
    isOn: (options) => options?.rules?.canary !== undefined,

    onRequest({ request }, plan): undefined {
      const canary = plan.route.options.rules?.canary;
      if (!canary || plan.hop === RouteServiceHop.ToService) return;
      const { addresses, weight } = canary;
      const given = request.fields.has(Field.Cookie) ? LOT.exec(request.fields.each(Field.Cookie).join(";")) : null;
      const lot = given ? Number(given[1]) : Math.floor(Math.random() * 100);
      plan.prefers = ({ backend }: Endpoint) => addresses.includes(backend.address) === lot < weight;
      choices.set(plan, { addresses, newLot: given ? null : lot, wasUnreachable: false });
    },

    onConnectFailure(_context, plan, { endpoint }): undefined {
      const choice = choices.get(plan);
      if (choice?.addresses.includes(endpoint.backend.address)) choice.wasUnreachable = true;
    },

    onResponse(context, response) {
      const { plan, attempts } = context;
      const choice = plan && choices.get(plan);
      if (!choice || attempts === null) return;
      const isCanary = choice.addresses.includes(attempts.endpoint.backend.address);
      count(context, plan, isCanary, response.head.status >= 500);
      if (choice.wasUnreachable && !isCanary) count(context, plan, true, true);
      if (choice.newLot !== null)
        response.lines += `Set-Cookie: ${COOKIE}=${choice.newLot}; Path=/; HttpOnly; SameSite=Lax\r\n`;
    },

    describe(_context, { route }) {
      const canary = route.options.rules?.canary;
      if (!canary) return [];
      return [
        { setting: "canary", does: `${canary.weight}% of clients go to ${canary.addresses.join(", ")}`, stops: false },
      ];
    },
  };

  function count(
    { request, client }: RequestContext,
    { route }: UpstreamPlan,
    isCanary: boolean,
    isError: boolean,
  ): void {
    proxy.counters.canaries.add(route.key, keyOf(request, client, proxy.settings) ?? client.address, isCanary, isError);
  }
};

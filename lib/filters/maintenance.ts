// Answers 503 for a route in maintenance, except to the addresses that it lets through.
import { isListed, originOf } from "../proxy/access-lists.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter, RequestContext } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import type { Maintenance } from "../routing/changes.js";

export default (proxy: Proxy): Filter => {
  function getsThrough({ request, client }: RequestContext, { allow }: Maintenance): boolean {
    const origin = allow.length === 0 ? null : originOf(request, client, proxy.settings);
    return origin !== null && isListed(origin, allow);
  }

  return {
    // A URI can be in maintenance while it has no route.
    isOn: (options) => options === null || options.rules?.maintenance !== undefined,

    onRequest(context, { options }) {
      const maintenance = options.rules?.maintenance;
      if (!maintenance || getsThrough(context, maintenance)) return;
      return new Refusal("maintenance", maintenance.message, maintenance.retryAfter);
    },

    describe(context, { options }) {
      const maintenance = options.rules?.maintenance;
      if (!maintenance) return [];
      const stops = !getsThrough(context, maintenance);
      return [{ setting: "maintenance", does: stops ? "answers 503" : "lets this address through", stops }];
    },
  };
};

// Refuses a body that says it is too large. The exchange holds a body of unknown length to the plan's limit.
import { formatSize } from "../config/units.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { entryUriOf } from "../proxy/upstream-plan.js";
import type { RequestOptions } from "../routing/request-options.js";

export default (proxy: Proxy): Filter => {
  /** The smallest over all readings of the path. 0 for none. */
  function limitOf({ rules, protections }: RequestOptions): number {
    const usual = proxy.settings.limits.requestBody;
    let limit = rules?.requestBody ?? usual;
    if (protections === undefined) return limit;
    for (const given of protections.otherBodyLimits) {
      const other = given ?? usual;
      if (other > 0 && (limit === 0 || other < limit)) limit = other;
    }
    return limit;
  }
  return {
    isOn: (options) => options !== null && limitOf(options) > 0,

    onRequest({ request }, plan) {
      plan.bodyLimit = limitOf(plan.options);
      return request.bodyLength > plan.bodyLimit ? new Refusal("body_too_large") : undefined;
    },

    describe({ request }, plan) {
      const { options } = plan;
      const setting =
        options.rules?.requestBody === undefined
          ? "limits.request_body"
          : `request_body of ${entryUriOf(plan, "requestBody")}`;
      const limit = limitOf(options);
      return [{ setting, does: `refuses a body over ${formatSize(limit)}`, stops: request.bodyLength > limit }];
    },
  };
};

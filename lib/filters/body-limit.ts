// Refuses a body that says it is too large. The exchange holds a body of unknown length to the plan's limit.
import { formatSize } from "../config/units.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { originOf } from "../proxy/upstream-plan.js";
import type { RouteOptions } from "../routing/changes.js";

export default (proxy: Proxy): Filter => {
  const limitOf = ({ rules }: RouteOptions): number => rules?.requestBody ?? proxy.settings.limits.requestBody;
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
          : `request_body of ${originOf(plan, "requestBody")}`;
      const limit = limitOf(options);
      return [{ setting, does: `refuses a body over ${formatSize(limit)}`, stops: request.bodyLength > limit }];
    },
  };
};

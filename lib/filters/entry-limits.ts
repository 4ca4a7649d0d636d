// The limits that entries set. Each counts all that lies under its URI, whichever route serves that.
import type { Filter } from "../proxy/filter.js";
import { loadAddressParser } from "../proxy/limits/client-key.js";
import type { Proxy } from "../proxy/proxy.js";
import { isBackFromService } from "./route-service.js";

export default (proxy: Proxy): Filter => ({
  isOn(options) {
    const isOn = Boolean(options?.protections?.limits.length);
    if (isOn) loadAddressParser();
    return isOn;
  },

  onRequest(context, plan) {
    // What comes back from a route service was counted on its way there.
    if (isBackFromService(proxy, plan)) return;
    return proxy.limiter.admitUnderEntries(context, plan.options.protections?.limits ?? []);
  },

  describe: (context, { options }) => proxy.limiter.describeEntries(context, options.protections?.limits ?? []),
});

// The limits on one client's connections and rate. They hold for requests that match no route too.
import { admits } from "../proxy/access-lists.js";
import type { Filter } from "../proxy/filter.js";
import { keyOf } from "../proxy/limits/limiter.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: () => proxy.limiter.limits("client"),

  onRequest(context) {
    const { limiter, settings } = proxy;
    const refusal = limiter.admitClient(context);
    // A client that the access list denies must not learn from this answer that the route exists.
    if (refusal && !admits(settings.access, context.request, context.client, settings)) context.route = null;
    return refusal;
  },

  describe({ request, client }, { options }) {
    const key = keyOf(request, client, proxy.settings);
    return key === null ? [] : proxy.limiter.describe("client", key, options);
  },
});

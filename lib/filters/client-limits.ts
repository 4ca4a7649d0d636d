// The limits on one client's connections and rate. They hold for requests that match no route too.
import type { Filter } from "../proxy/filter.js";
import { keyOf } from "../proxy/limits/limiter.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: () => proxy.limiter.limits("client"),

  onRequest: (context) => proxy.limiter.admitClient(context),

  describe({ request, client }) {
    const key = keyOf(request, client, proxy.settings);
    return key === null ? [] : proxy.limiter.describe("client", key);
  },
});

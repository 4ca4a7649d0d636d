// The router's own access list, which holds for every request.
import { admits, describeList, isEmpty } from "../proxy/access-lists.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: () => !isEmpty(proxy.settings.access),

  onRequest(context) {
    const { settings } = proxy;
    if (admits(settings.access, context.request, context.client, settings)) return;
    // Nothing in the answer may show whether the route exists.
    context.route = null;
    return new Refusal("address_denied");
  },

  describe: (context) => [describeList("access", proxy.settings.access, context, proxy.settings)],
});

// The access lists of routes. Each covers all that lies under its URI, whichever route serves that.
import { admits, describeList, isEmpty, listsOver } from "../proxy/access-lists.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: (options) => options !== null && (proxy.guards !== null || options.rules?.access !== undefined),

  onRequest({ request, client }, { route }) {
    const lists = listsOver(proxy.guards, route, request.host, request.target);
    return lists.every((list) => admits(list, request, client, proxy.settings))
      ? undefined
      : new Refusal("address_denied");
  },

  describe(context, { route }) {
    const { settings, guards } = proxy;
    const lists = listsOver(guards, route, context.request.host, context.request.target);
    const byUri = new Map(
      lists.map((list) => [settings.guards.find(({ access }) => access === list)?.uri ?? route.key, list]),
    );
    return [...byUri]
      .filter(([, list]) => !isEmpty(list))
      .map(([uri, list]) => describeList(`access of ${uri}`, list, context, settings));
  },
});

// The access lists of entries. Each covers all that lies under its URI, whichever route serves that.
import { admits, describeList, isEmpty } from "../proxy/access-lists.js";
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import type { UpstreamPlan } from "../proxy/upstream-plan.js";
import type { Protections } from "../routing/request-options.js";

export default (proxy: Proxy): Filter => ({
  isOn: (options) => Boolean(options?.protections?.access.length) || options?.rules?.access !== undefined,

  onRequest({ request, client }, plan) {
    return listsOf(plan).every(({ list }) => admits(list, request, client, proxy.settings))
      ? undefined
      : new Refusal("address_denied");
  },

  describe: (context, plan) =>
    listsOf(plan)
      .filter(({ list }) => !isEmpty(list))
      .map(({ uri, list }) => describeList(`access of ${uri}`, list, context, proxy.settings)),
});

/** An entry is removed just before its route's options change, and the route keeps its own list until then. */
function listsOf({ options: { protections, rules }, route }: UpstreamPlan): Protections["access"] {
  return protections?.access ?? (rules?.access ? [{ uri: route.key, list: rules.access }] : []);
}

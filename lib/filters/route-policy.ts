// A registration can restrict who may reach its route, in a way that this router cannot check. Such a route refuses everyone.
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";

export default (): Filter => ({
  isOn: (options) => Boolean(options?.hasPolicy),

  onRequest: () => new Refusal("route_policy_unsupported"),
});

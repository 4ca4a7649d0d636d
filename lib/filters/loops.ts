// Refuses a request whose route leads back to a router again and again.
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import { hopsOf, MOST_HOPS } from "../proxy/hops.js";

export default (): Filter => ({
  isOn: (options) => options !== null,

  onRequest: ({ request }) => (hopsOf(request.fields) < MOST_HOPS ? undefined : new Refusal("loop")),
});

import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { FACTORIES } from "./factories.js";

/** One of each filter, in the order that they run. */
export function createFilters(proxy: Proxy): Filter[] {
  return FACTORIES.map((create) => create(proxy));
}

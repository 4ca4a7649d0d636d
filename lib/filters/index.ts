import { FILTER_NAMES } from "../config/settings/filters.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";

/** What each file of this folder exports by default. */
type CreateFilter = (proxy: Proxy) => Filter;

const modules = await Promise.all(
  FILTER_NAMES.map((name) => import(`./${name}.js`) as Promise<{ default: CreateFilter }>),
);

/** One of each filter, in the order that they run. */
export function createFilters(proxy: Proxy): Filter[] {
  return modules.map(({ default: create }) => create(proxy));
}

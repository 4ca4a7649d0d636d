// In a bundle, `scripts/bundle.js` puts static imports in place of this file.
import { FILTER_NAMES } from "../config/settings/filters.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";

type CreateFilter = (proxy: Proxy) => Filter;

/** What each filter's file exports by default, in the order that they run. */
export const FACTORIES = await Promise.all(
  FILTER_NAMES.map(async (name) => ((await import(`./${name}.js`)) as { default: CreateFilter }).default),
);

import type { RequestOptions } from "../routing/request-options.js";
import { NO_OPTIONS, type Route } from "../routing/route.js";
import type { Filter } from "./filter.js";

/** The filters that are on for a route: all of them, and those that have each of the hooks that every request meets. */
export interface FilterChain {
  readonly all: readonly Filter[];
  readonly request: readonly Filter[];
  readonly response: readonly Filter[];
  readonly log: readonly Filter[];
}

/** Each route's chain under one set of settings. A route's options are replaced and never changed, so they are the key. */
export class FilterChains {
  private readonly byOptions = new WeakMap<RequestOptions, FilterChain>();
  /** Routes with the same filters share a chain. */
  private readonly byFilters = new Map<string, FilterChain>();
  private readonly unrouted: FilterChain;
  /** Most routes have no options of their own, and a request asks three times. */
  private readonly plain: FilterChain;

  constructor(private readonly filters: readonly Filter[]) {
    this.unrouted = this.build(null);
    this.plain = this.build(NO_OPTIONS);
  }

  of({ route, options }: { route: Route | null; options: RequestOptions }): FilterChain {
    if (route === null) return this.unrouted;
    if (options === NO_OPTIONS) return this.plain;
    let chain = this.byOptions.get(options);
    if (chain === undefined) this.byOptions.set(options, (chain = this.build(options)));
    return chain;
  }

  private build(options: RequestOptions | null): FilterChain {
    const all = this.filters.filter((filter) => filter.isOn(options));
    const key = all.map((filter) => this.filters.indexOf(filter)).join();
    const having = (hook: keyof Filter): Filter[] => all.filter((filter) => hook in filter);
    const chain = { all, request: having("onRequest"), response: having("onResponse"), log: having("onLog") };
    if (!this.byFilters.has(key)) this.byFilters.set(key, chain);
    return this.byFilters.get(key) ?? chain;
  }
}

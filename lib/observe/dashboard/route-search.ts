import { setImmediate as nextTurn } from "node:timers/promises";
import type { RouteRecord } from "../../registry/route.js";
import { unpackTags } from "../../registry/tags.js";
import { ANY_HOST, routeKey, splitKey } from "../../routing/route-key.js";

export const PAGE_ROWS = 12;
/** A search holds every row up to the end of its page. Further in than this, one searches or sorts the other way. */
const MAX_PAGES = 200;
/** The longest that a search keeps the master from its other work. */
const SLICE_MS = 0.5;
const ROUTES_PER_CLOCK_READ = 64;
const SPARE_ROWS = 128;

export interface Query {
  search: string;
  descending: boolean;
  page: number;
  /** What is sorted by. Ties, and all routes if it is null, go by name. */
  measure: ((route: RouteRecord) => number) | null;
}

export interface Found {
  names: string[];
  matches: number;
  /** The last page, if the one that was asked for is past it. */
  page: number;
  pages: number;
  /** What it cost, less the pauses. */
  busyMs: number;
}

interface RankedRoute {
  name: string;
  value: number;
}

/** One page of the table, in one pass that never sorts more than a few pages. The table may change meanwhile. */
export async function searchRoutes(routes: { values(): Iterable<RouteRecord> }, query: Query): Promise<Found> {
  const isMatch = matcher(query.search);
  const top = new TopRoutes(Math.min(query.page + 1, MAX_PAGES) * PAGE_ROWS, query);
  let matches = 0;
  let seen = 0;
  let busyMs = 0;
  let began = performance.now();
  for (const route of routes.values()) {
    if (isMatch(route)) {
      matches++;
      top.offer({ name: route.key, value: query.measure?.(route) ?? 0 });
    }
    if (++seen % ROUTES_PER_CLOCK_READ > 0 || performance.now() - began < SLICE_MS) continue;
    busyMs += performance.now() - began;
    await nextTurn();
    began = performance.now();
  }
  const pages = Math.min(Math.max(Math.ceil(matches / PAGE_ROWS), 1), MAX_PAGES);
  const page = Math.min(query.page, pages - 1);
  const names = top.names().slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  return { names, matches, page, pages, busyMs: busyMs + performance.now() - began };
}

/** Looks for the text in a route's name, and in its endpoints' addresses, apps and tags. */
function matcher(search: string): (route: RouteRecord) => boolean {
  if (search === "") return () => true;
  const pattern = new RegExp(search.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "i");
  const url = asUrl(search);
  return (route) => {
    if (pattern.test(route.key) || url?.leadsTo(route.key)) return true;
    for (const binding of route.endpoints()) {
      const { address, packed } = binding;
      if (address === url?.address || pattern.test(address)) return true;
      // Unpacking costs far more than this look, which only an escape could deceive.
      if (!pattern.test(packed) && !packed.includes("\\")) continue;
      const { registration } = binding;
      const texts = [registration.endpoint.app ?? "", ...Object.values(unpackTags(registration))];
      if (texts.some((text) => pattern.test(text))) return true;
    }
    return false;
  };
}

/** Reads the text as a URL, with or without a scheme. It leads to the routes that could serve it, and to those below it. */
function asUrl(text: string): { address: string; leadsTo(key: string): boolean } | null {
  const hasScheme = /^[a-z]+:\/\//i.test(text);
  const whole = hasScheme ? text : `http://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : null;
  const wanted = url && routeKey(url.hostname + url.pathname);
  if (!url || !wanted) return null;
  const [host, path] = splitKey(wanted);
  return {
    address: `${url.hostname}:${url.port || (/^(?:https|wss):/.test(url.protocol) ? 443 : 80)}`,
    leadsTo(key) {
      if (!key.startsWith(host) && !key.startsWith("*")) return false;
      const [itsHost, itsPath] = splitKey(key);
      const isWildcard = itsHost === ANY_HOST ? hasScheme : itsHost.startsWith("*.") && host.endsWith(itsHost.slice(1));
      return (itsHost === host || isWildcard) && (`${path}/`.startsWith(`${itsPath}/`) || itsPath.startsWith(path));
    },
  };
}

/** Keeps the first `size` routes in sort order, out of all that it is offered. */
class TopRoutes {
  private readonly entries: RankedRoute[] = [];
  /** Entries that sort after this one cannot be among the first `size`. */
  private cutoff: RankedRoute | undefined;
  private readonly compare: (a: RankedRoute, b: RankedRoute) => number;

  constructor(
    private readonly size: number,
    { descending, measure }: Query,
  ) {
    const sign = descending ? -1 : 1;
    const nameSign = measure ? 1 : sign;
    this.compare = (a, b) => sign * (a.value - b.value) || (a.name < b.name ? -nameSign : nameSign);
  }

  offer(entry: RankedRoute): void {
    if (this.cutoff && this.compare(entry, this.cutoff) > 0) return;
    if (this.entries.push(entry) >= this.size * 2 + SPARE_ROWS) this.trim();
  }

  /** A route that left and came back during the search has been met twice. */
  names(): string[] {
    this.trim();
    return [...new Set(this.entries.map(({ name }) => name))];
  }

  private trim(): void {
    this.entries.sort(this.compare).splice(this.size);
    this.cutoff = this.entries.at(this.size - 1);
  }
}

// Operators' entries by URI, and which of them hold for a request.
import type { Entry, RouteRules } from "./changes.js";
import { looseReadingsOf } from "./dot-segments.js";
import { mergeRules } from "./merge-rules.js";
import { ANY_HOST, hostKey, inKeySpelling, LONGEST_WILDCARD, splitKey } from "./route-key.js";

/** What an entry with targets passes on to the routes under it. Its other keys describe its own targets. */
const PASSED_ON: readonly string[] = ["gzip", "errorPages", "sticky", "pings", "maintenance"];
/** They hold for every reading of a path, and over every host under a wildcard. */
const PROTECTIONS: readonly string[] = ["access", "limits", "routeService"];
/** What a backend may skip, decode, resolve or take for a slash. */
const MAY_BE_RESPELT = /[;%\\]|\/[/.]/;
export const NO_ENTRIES: readonly Entry[] = [];

interface Place {
  /** As a key spells it, and as a forgiving backend reads it. Both end in a slash. */
  path: string;
  loosePath: string;
  entries: Entry[];
}

export function protects(rules: RouteRules | undefined): boolean {
  return rules !== undefined && PROTECTIONS.some((name) => name in rules);
}

/** What an entry gives to the requests under it that `route` serves. */
export function rulesFor({ uri, hasTargets, rules }: Entry, route: string): RouteRules | undefined {
  if (!hasTargets || uri === route || !rules) return rules;
  const isOnHost = route === "" || splitKey(uri)[0] === splitKey(route)[0];
  const isPassed = (name: string): boolean => PROTECTIONS.includes(name) || (isOnHost && PASSED_ON.includes(name));
  return Object.fromEntries(Object.entries(rules).filter(([name]) => isPassed(name)));
}

export class Entries {
  /** Changes whenever an entry does. */
  version = 0;
  /** The shortest path first. */
  private readonly byHost = new Map<string, Place[]>();
  private wildcards = 0;

  get isEmpty(): boolean {
    return this.byHost.size === 0;
  }

  set(uri: string, entries: Entry[]): void {
    const [host, path] = splitKey(uri);
    const former = this.byHost.get(host) ?? [];
    const places = former.filter((place) => place.path !== `${path}/`);
    if (entries.length > 0) places.push({ path: `${path}/`, loosePath: looseReadingsOf(path)[0], entries });
    places.sort((one, other) => one.loosePath.length - other.loosePath.length || one.path.length - other.path.length);
    if (host.startsWith(ANY_HOST)) this.wildcards += places.length - former.length;
    if (places.length > 0) this.byHost.set(host, places);
    else this.byHost.delete(host);
    this.version++;
  }

  at(uri: string): readonly Entry[] {
    const [host, path] = splitKey(uri);
    return this.byHost.get(host)?.find((place) => place.path === `${path}/`)?.entries ?? NO_ENTRIES;
  }

  /** For what belongs to a route as a whole, such as its health checks. */
  rulesOf(route: string): RouteRules | undefined {
    const [host, path] = splitKey(route);
    const [entries = NO_ENTRIES] = this.over(host, path, route) ?? [];
    return entries.map((entry) => rulesFor(entry, route)).reduce(mergeRules, undefined);
  }

  /**
   * The entries over a request, the longest URI last: first for its path as routes are matched, and then for each other
   * way in which a backend might read it. Null if there are none. `route` is the key that it matched, or empty.
   */
  over(authority: string, target: string, route: string): Entry[][] | null {
    if (this.byHost.size === 0) return null;
    const places = this.covering(hostKey(authority), route);
    if (places === undefined) return null;
    const query = target.indexOf("?");
    const path = query === -1 ? target : target.slice(0, query);
    // The `*` of OPTIONS is on the host's root.
    const plain = path === "*" ? "/" : `${inKeySpelling(path)}/`;
    const readings = [under(places, plain, "path")];
    if (MAY_BE_RESPELT.test(path) || places.some(isRespelt)) {
      for (const reading of path === "*" ? [] : looseReadingsOf(path))
        readings.push(under(places, reading, "loosePath"));
    }
    return readings.some((entries) => entries.length > 0) ? readings : null;
  }

  /** The places on the catch-all, on each wildcard over the host, and on the host itself. */
  private covering(host: string, route: string): Place[] | undefined {
    let places = this.byHost.get(host);
    if (this.wildcards === 0) return places;
    // Two routes of the file that both have targets stand apart, unless the request falls through to the wildcard's.
    const servingHost = this.at(route).some(isFileRoute) ? splitKey(route)[0] : null;
    let isApart = servingHost === host;
    for (let dot = Math.max(0, host.length - LONGEST_WILDCARD); dot !== -1;) {
      dot = host.indexOf(".", dot + 1);
      const wildcard = dot === -1 ? ANY_HOST : `*${host.slice(dot)}`;
      const found = wildcard === host ? undefined : this.byHost.get(wildcard);
      if (found) places = [...(isApart ? found.map(withoutFileRoutes) : found), ...(places ?? [])];
      isApart ||= servingHost === wildcard;
    }
    return places;
  }
}

function under(places: Place[], reading: string, spelling: "path" | "loosePath"): Entry[] {
  const entries: Entry[] = [];
  for (const place of places) if (reading.startsWith(place[spelling])) entries.push(...place.entries);
  return entries;
}

function isRespelt({ path, loosePath }: Place): boolean {
  return path !== loosePath;
}

function isFileRoute({ source, hasTargets }: Entry): boolean {
  return source === "file" && hasTargets;
}

function withoutFileRoutes(place: Place): Place {
  return { ...place, entries: place.entries.filter((entry) => !isFileRoute(entry)) };
}

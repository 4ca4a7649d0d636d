import type { AccessRules } from "./changes.js";
import { looseReadingsOf } from "./dot-segments.js";
import { ANY_HOST, hostKey, inKeySpelling, LONGEST_WILDCARD, splitKey } from "./route-key.js";

export interface Guard {
  /** A route's key. */
  uri: string;
  access: AccessRules;
}

/** The access lists of routes. Each covers all that lies under its URI, whichever route serves that, if any. */
export class Guards {
  /** The longest path first. Each ends in a slash. */
  private readonly byHost = new Map<string, { path: string; access: AccessRules }[]>();

  constructor(guards: readonly Guard[]) {
    for (const { uri, access } of guards) {
      const [host, path] = splitKey(uri);
      const onHost = this.byHost.get(host) ?? [];
      this.byHost.set(host, onHost);
      onHost.push({ path: looseReadingsOf(path)[0], access });
    }
    for (const onHost of this.byHost.values()) onHost.sort((one, other) => other.path.length - one.path.length);
  }

  /** The nearest list for each way in which a backend might read the target. `route` is the key that it matched. */
  over(authority: string, target: string, route: string): AccessRules[] {
    const guards = hostsUpTo(hostKey(authority), splitKey(route)[0]).flatMap((host) => this.byHost.get(host) ?? []);
    if (guards.length === 0) return [];
    const path = target.split("?", 1)[0];
    return [`${inKeySpelling(path)}/`, ...looseReadingsOf(path)].flatMap(
      (reading) => guards.find((guard) => reading.startsWith(guard.path))?.access ?? [],
    );
  }
}

/** The hosts that a lookup tries, as far as the one that matched. */
function hostsUpTo(host: string, matched: string): string[] {
  const hosts = [host];
  for (let dot = Math.max(0, host.length - LONGEST_WILDCARD); hosts.at(-1) !== matched && dot !== -1;) {
    dot = host.indexOf(".", dot + 1);
    hosts.push(dot === -1 ? ANY_HOST : `*${host.slice(dot)}`);
  }
  return hosts;
}

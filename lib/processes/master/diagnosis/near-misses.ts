import { editDistance } from "../../../config/wording.js";
import type { NearMiss } from "../../ipc/explanation.js";
import { inKeySpelling, splitKey } from "../../../routing/route-key.js";

const MAX_SHOWN = 5;
const MAX_EDITS = 2;
/** Two names are compared only if they differ within this many characters. */
const MAX_TYPO_SPAN = 8;
const KEYS_A_TURN = 500;

/** The lower its rank, the likelier. */
type Similarity = [rank: number, why: string];

/** The routes that a request may have been meant for. `host` is a host's key. Lets the event loop turn as it goes. */
export async function nearMisses(keys: Iterable<string>, host: string, path: string): Promise<NearMiss[]> {
  const spelled = inKeySpelling(path);
  let found: (NearMiss & { rank: number })[] = [];
  let seen = 0;
  for (const route of keys) {
    const similarity = compare(route, host, spelled);
    if (similarity) {
      found.push({ route, rank: similarity[0], why: similarity[1] });
      found = found
        .sort((one, other) => one.rank - other.rank || one.route.length - other.route.length)
        .slice(0, MAX_SHOWN);
    }
    if (++seen % KEYS_A_TURN === 0) await new Promise(setImmediate);
  }
  return found.map(({ route, why }) => ({ route, why }));
}

function compare(route: string, host: string, path: string): Similarity | null {
  const [itsHost, itsPath] = splitKey(route);
  if (itsHost === host || (itsHost.startsWith("*") && host.endsWith(itsHost.slice(1))))
    return comparePaths(itsPath, path);
  if (itsHost === `*.${host}`) return [3, "a wildcard does not take the bare domain"];
  if (host.endsWith(`.${itsHost}`)) return [4, `it takes no subdomain; *.${itsHost} would`];
  const edits = typoDistance(itsHost, host);
  if (edits <= MAX_EDITS) return [4 + edits, `its host differs by ${edits === 1 ? "one character" : "two characters"}`];
  if (itsHost.endsWith(`.${host}`)) return [7, "it is a subdomain of this host"];
  return itsHost.split(".", 1)[0] === host.split(".", 1)[0] ? [8, "it has the same name in another domain"] : null;
}

function comparePaths(itsPath: string, path: string): Similarity | null {
  if (`${path}/`.startsWith(`${itsPath}/`)) return null;
  if (path.startsWith(itsPath)) return [0, `paths match by whole segments, and this one goes on after ${itsPath}`];
  const asDeep = path.split("/", itsPath.split("/").length).join("/");
  if (typoDistance(itsPath, asDeep) <= MAX_EDITS) return [1, `its path, ${itsPath}, is spelled almost the same`];
  return [2, `it takes this host, but only under ${itsPath}`];
}

function typoDistance(one: string, other: string): number {
  if (Math.abs(one.length - other.length) > MAX_EDITS) return Infinity;
  const shorter = Math.min(one.length, other.length);
  let [start, end] = [0, 0];
  while (start < shorter && one[start] === other[start]) start++;
  while (start + end < shorter && one[one.length - 1 - end] === other[other.length - 1 - end]) end++;
  if (shorter - start - end > MAX_TYPO_SPAN) return Infinity;
  return editDistance(one.slice(start, one.length - end), other.slice(start, other.length - end));
}

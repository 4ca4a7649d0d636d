// How the options of two entries combine.
import type { FieldEdits, FieldList, RouteRules } from "./changes.js";

/** Sections whose members merge one by one. Any other key is replaced whole. */
const SECTIONS: readonly string[] = ["timeouts", "healthChecks", "limits", "gzip", "sticky", "pings"];

export function mergeRules(earlier: RouteRules | undefined, later: RouteRules | undefined): RouteRules | undefined {
  if (!earlier || !later) return earlier ?? later;
  const merged = { ...earlier, ...later };
  for (const name of SECTIONS as (keyof RouteRules)[]) {
    const [one, other] = [earlier[name], later[name]] as (object | undefined)[];
    if (one && other) Object.assign(merged, { [name]: { ...one, ...other } });
  }
  for (const name of ["requestHeaders", "responseHeaders"] as const) {
    if (earlier[name] && later[name]) merged[name] = mergeEdits(earlier[name], later[name]);
  }
  // So that declaring a `deny` does not drop the file's `allow`. An empty list lifts both.
  if (earlier.access && later.access && later.access.allow.length + later.access.deny.length > 0) {
    const { allow, deny } = later.access;
    merged.access = {
      allow: allow.length > 0 ? allow : earlier.access.allow,
      deny: deny.length > 0 ? deny : earlier.access.deny,
    };
  }
  return merged;
}

/** For each header, the later rules replace the earlier. An earlier `remove` stays, since it runs first anyway. */
function mergeEdits(earlier: FieldEdits, later: FieldEdits): FieldEdits {
  const named = new Set([...later.remove, ...[...later.set, ...later.add].map(([name]) => name.toLowerCase())]);
  const kept = (fields: FieldList): FieldList => fields.filter(([name]) => !named.has(name.toLowerCase()));
  // What an earlier `set` overwrote is the client's, and must not survive a later `add`.
  const overwritten = earlier.set.map(([name]) => name.toLowerCase()).filter((name) => named.has(name));
  return {
    remove: [...new Set([...earlier.remove, ...overwritten, ...later.remove])],
    set: [...kept(earlier.set), ...later.set],
    add: [...kept(earlier.add), ...later.add],
  };
}

import { isDeepStrictEqual } from "node:util";

/** Tags are most of a registration's bytes, so their names are shared and their values are kept in one string. */
export interface Tagged {
  readonly tagNames: readonly string[];
  readonly tagValues: string;
}

const SEPARATOR = "\0";
/** A platform has few kinds of publisher, and each sends one set of names. */
const NAME_LISTS_KEPT = 16;

const recentNames: string[][] = [];

export function packTags(names: string[], values: string[]): Tagged {
  let tagNames = recentNames.find((known) => known.length === names.length && known.every((n, i) => n === names[i]));
  if (!tagNames) {
    tagNames = names.slice();
    if (recentNames.unshift(tagNames) > NAME_LISTS_KEPT) recentNames.pop();
  }
  const safe = values.map((value) => (value.includes(SEPARATOR) ? value.replaceAll(SEPARATOR, "\ufffd") : value));
  return { tagNames, tagValues: safe.join(SEPARATOR) };
}

export function unpackTags({ tagNames, tagValues }: Tagged): Record<string, string> {
  const values = tagValues.split(SEPARATOR);
  return Object.fromEntries(tagNames.map((name, index) => [name, values[index]]));
}

/** A publisher need not keep its tags in one order. */
export function sameTags(a: Tagged, b: Tagged): boolean {
  if (a.tagNames === b.tagNames) return a.tagValues === b.tagValues;
  return isDeepStrictEqual(unpackTags(a), unpackTags(b));
}

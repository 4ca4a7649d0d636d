import { isDeepStrictEqual } from "node:util";

/** Tags are most of a registration's bytes, and are seldom read, so they are kept as the JSON of an object of strings. */
export interface Tagged {
  readonly tags: string;
}

export function unpackTags({ tags }: Tagged): Record<string, string> {
  return JSON.parse(tags) as Record<string, string>;
}

/** A publisher need not keep its tags in one order. */
export function sameTags(a: Tagged, b: Tagged): boolean {
  return a.tags === b.tags || (a.tags.length === b.tags.length && isDeepStrictEqual(unpackTags(a), unpackTags(b)));
}

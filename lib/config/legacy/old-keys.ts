// The shape of an old router's vocabulary, and a file's keys as that vocabulary divides them.
import type { Entry, Item, SettingsFile } from "../document.js";

export interface Vocabulary {
  /** By key, with a dot between a section and its members. */
  keys: Record<string, unknown>;
  /** A section that may hold the whole of the settings. */
  wrapper?: string;
}

export interface OldKey {
  key: string;
  /** With the file's own separators. */
  typed: string;
  line: number;
  item: Item;
  file: SettingsFile;
}

/** False for what a template writes where a feature is not in use: nothing, off, or an empty list or section. */
export function isSet(value: unknown): boolean {
  if (typeof value === "string") return !/^(?:|false|off|no|none|0)$/i.test(value);
  return typeof value === "object" && value !== null && Object.values(value).some(isSet);
}

/** A file may have very many keys, and each is looked up in every format. */
const sectionsOf = new Map<Vocabulary, Set<string>>();

export function isSection(format: Vocabulary, key: string): boolean {
  const above = (known: string): string[] => [...known.matchAll(/\./g)].map(({ index }) => known.slice(0, index));
  const sections = sectionsOf.get(format) ?? new Set(Object.keys(format.keys).flatMap(above));
  sectionsOf.set(format, sections);
  return sections.has(key);
}

export function knows(format: Vocabulary, key: string): boolean {
  return Object.hasOwn(format.keys, key) || isSection(format, key);
}

/** Sections that the format knows are opened, and any other is one key. `a/b` is `b` under `a`. */
export function keysIn(file: SettingsFile, format: Vocabulary): OldKey[] {
  const walk = (entries: Map<string, Entry>, prefix: string): OldKey[] =>
    [...entries].flatMap(([part, { item, keyLine }]) => {
      // Ruby writes a symbol with a colon before it.
      const typed = prefix + part.replace(/^:/, "");
      const key = typed.replaceAll("/", ".");
      if (item.value instanceof Map && key === format.wrapper) return walk(item.value, "");
      if (item.value instanceof Map && isSection(format, key)) return walk(item.value, `${typed}.`);
      return { key, typed, line: keyLine, item, file };
    });
  return walk(file.entries, "");
}

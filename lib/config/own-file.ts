// router2g's own file of settings.
import { UsageError } from "../base/errors.js";
import { type Entry, lineAt, plainValue, runOnKey, type SettingsFile } from "./document.js";
import { DECLARATION_BY_KEY, DECLARATIONS } from "./declarations.js";
import { type Layer, readValue } from "./layers.js";
import type { Setting } from "./settings/setting.js";
import { nearest, oneOf, quote } from "./wording.js";

export const FILE_VERSION = 1;

const SECTIONS = new Set(DECLARATIONS.filter(({ key }) => key.includes(".")).map(({ key }) => key.split(".")[0]));

/** The mend for a key that is not a setting, if the caller knows a better one than the nearest key. */
type Hint = (key: string) => string | undefined;

export function ownLayer({ name, folder, entries }: SettingsFile, hint: Hint): Layer {
  checkVersion(name, entries.get("router2g"));
  const layer: Layer = new Map();
  const settings = new Map([...entries].filter(([key]) => key !== "router2g"));
  for (const [declared, { item, keyLine }] of settingsIn(settings, name, "", hint)) {
    if (item.value === null) continue;
    const origin = `${name}:${keyLine}: ${declared.key}`;
    const twin = layer.get(declared.key);
    if (twin) throw new UsageError(`${origin}: also set at ${twin.origin}\nKeep one of the two.`);
    const originAt = (path: PropertyKey[]): string => `${name}:${lineAt(item, path)}: ${declared.key}`;
    layer.set(declared.key, { value: readValue(declared.kind, plainValue(item), originAt, folder), origin });
  }
  return layer;
}

export function isOwnKey(key: string): boolean {
  return DECLARATION_BY_KEY.has(key) || SECTIONS.has(key);
}

/** How many of the keys are settings of ours. */
export function countOwnKeys(entries: Map<string, Entry>, prefix = ""): number {
  let count = 0;
  for (const [part, { item }] of entries) {
    const key = prefix + part;
    // gorouter has these two as well, with keys of their own below.
    const isNamesake = ["nats", "access_log"].includes(key) && [plainValue(item)].flat().some(isSection);
    if (SECTIONS.has(key) && item.value instanceof Map) count += countOwnKeys(item.value, `${key}.`);
    else if (isOwnKey(key) && !isNamesake) count++;
  }
  return count;
}

function isSection(value: unknown): boolean {
  return typeof value === "object" && value !== null;
}

function checkVersion(name: string, entry: Entry | undefined): void {
  if (!entry || (typeof entry.item.value === "string" && Number(entry.item.value) === FILE_VERSION)) return;
  throw new UsageError(
    `${name}:${entry.keyLine}: router2g: this release reads version ${FILE_VERSION} of the file, and no other\n` +
      `Start the file with \`router2g: ${FILE_VERSION}\`, or use the release that it was written for.`,
  );
}

function* settingsIn(
  entries: Map<string, Entry>,
  name: string,
  prefix: string,
  hint: Hint,
): Generator<[Setting, Entry]> {
  let above = "";
  for (const [part, entry] of entries) {
    const key = prefix + part;
    const { value } = entry.item;
    const declared = DECLARATION_BY_KEY.get(key);
    const place = `${name}:${entry.keyLine}`;
    if (declared) yield [declared, entry];
    else if (key.startsWith("x-")) continue;
    else if (/[:=]/.test(key)) throw runOnKey(place);
    else if (!SECTIONS.has(key))
      throw new UsageError(`${place}: ${quote(key)} is not a setting\n${hint(key) ?? suggest(key, above)}`);
    else if (value instanceof Map) yield* settingsIn(value, name, `${key}.`, hint);
    else if (value !== null) {
      throw new UsageError(`${place}: ${key}: this is a section, not a value\nIndent ${keysOf(key)} below it.`);
    }
    above = key;
  }
}

function keysOf(section: string): string {
  const members = DECLARATIONS.filter(({ key }) => key.startsWith(`${section}.`));
  return oneOf(members.map(({ key }) => key.slice(section.length + 1)));
}

function suggest(key: string, above: string): string {
  if (DECLARATION_BY_KEY.has(`${above}.${key}`)) return `Did you mean ${above}.${key}?`;
  const keys = [...DECLARATION_BY_KEY.keys(), ...SECTIONS, "router2g"];
  const last = (dotted: string): string => dotted.slice(dotted.indexOf(".") + 1);
  // A key that is spelt right may be indented wrong.
  const near = nearest(key, keys) ?? keys.find((other) => last(other) === last(key));
  if (near) return `Did you mean ${near}?`;
  const [section] = key.split(".");
  return SECTIONS.has(section) ? `Use ${keysOf(section)}.` : "Remove it; docs/settings.md lists the settings.";
}

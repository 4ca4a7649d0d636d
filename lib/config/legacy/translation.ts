import { UsageError } from "../../base/errors.js";
import { lineAt, plainValue, runOnKey, type SettingsFile } from "../document.js";
import { DECLARATION_BY_KEY } from "../declarations.js";
import { type Kind, onOrOff } from "../kinds.js";
import { type Layer, readValue } from "../layers.js";
import { isOwnKey } from "../own-file.js";
import { nearest, oneOf, quote } from "../wording.js";
import { isSection, isSet, keysIn, type OldKey, type Vocabulary } from "./old-keys.js";

/** The setting that takes a key's value as it is, or what to do instead. It is not run for a key with no value. */
export type KeyRule = string | ((old: Translation, key: string) => void);

export interface OldFormat extends Vocabulary {
  /** As in "a key of …". */
  title: string;
  keys: Record<string, KeyRule>;
  /** Each switch, and the keys that count only while it is on. */
  switches: Record<string, string[]>;
  /** What that router did where its file says nothing, as a file of ours would say it. */
  defaults: () => Record<string, string | string[] | Record<string, string>>;
  /** The old key of each setting that an error may name, where no rule is just that setting. */
  keysOf?: Record<string, string>;
  /** Runs after the rules. */
  finish?: (old: Translation) => void;
}

/** Beyond this many, unknown keys are counted and not named: the file is probably the wrong one. */
const MOST_UNKNOWN_KEYS = 200;
const RESTRICTS =
  /(?:^|[_-])(?:acls?|allowed|deny|denied|(?:allow|white|deny|black|block)_?lists?|mtls|polic(?:y|ies)|restrict[a-z]*|enforce[a-z]*|required?|verify)(?:$|[_-])/i;

/** Where two of the files have a key, the later one's counts. */
export function translate(format: OldFormat, files: SettingsFile[]): Translation {
  const old = new Translation(format, files);
  for (const [key, members] of Object.entries(format.switches)) {
    if (old.isOn(key)) continue;
    for (const member of members) old.drop(member, `${key} is off`);
  }
  for (const [key, rule] of Object.entries(format.keys)) {
    if (!old.has(key)) continue;
    if (typeof rule === "string") old.copy(key, rule);
    else rule(old, key);
  }
  format.finish?.(old);
  refuseUnknownRestrictions(old);
  return old;
}

/** A release that is newer than this code, or a manual that left a key out, must not leave the router open. */
function refuseUnknownRestrictions({ unknown }: Translation): void {
  const stray = unknown.find(({ key, item }) => RESTRICTS.test(key.split(".").at(-1) ?? "") && isSet(plainValue(item)));
  if (!stray) return;
  throw new UsageError(
    `${placeOf(stray)}: ${quote(stray.typed)} is not a known key, and by its name it restricts access\n` +
      "router2g would not apply it. Remove it if that is safe, and see access in docs/settings.md.",
  );
}

function kindOf(setting: string): Kind<unknown> {
  const declared = DECLARATION_BY_KEY.get(setting);
  if (!declared) throw new Error(`${setting} is not a setting`);
  return declared.kind;
}

function placeOf({ file, line }: OldKey): string {
  return `${file.name}:${line}`;
}

/** An old router's keys, and the settings that have been made of them so far. Values are given as a file holds them. */
export class Translation {
  readonly given: Layer = new Map();
  /** What follows from a key that was given. It ranks as a default. */
  readonly implied: Layer = new Map();
  readonly defaults: Layer = new Map();
  readonly unknown: OldKey[] = [];
  /** What the file calls, or would call, each setting. */
  readonly keysOf: Map<string, string>;
  private readonly keys = new Map<string, OldKey>();
  private readonly notes: { at: OldKey; text: string }[] = [];

  constructor(
    private readonly format: OldFormat,
    private readonly files: SettingsFile[],
  ) {
    const renamed = Object.entries(format.keys).flatMap(([key, rule]) =>
      typeof rule === "string" ? [[rule, key] as const] : [],
    );
    this.keysOf = new Map([...renamed, ...Object.entries(format.keysOf ?? {})]);
    for (const [setting, value] of Object.entries(format.defaults())) {
      const origin = `the default of ${format.title} for ${setting}`;
      this.defaults.set(setting, { value: readValue(kindOf(setting), value, origin), origin });
    }
    for (const file of files) for (const one of keysIn(file, format)) this.take(one);
  }

  private take(one: OldKey): void {
    const { key, typed, item, file } = one;
    // Templates write an empty string for what the operator left out.
    const isBlank = item.value === null || item.value === "";
    if (Object.hasOwn(this.format.keys, key)) {
      const twin = this.keys.get(key);
      if (twin?.file === file) this.refuse(key, `also set on line ${one.line}\nKeep one of the two.`);
      if (!isBlank) this.keys.set(key, one);
    } else if (isSection(this.format, key)) {
      if (isBlank) return;
      const members = Object.keys(this.format.keys).filter((known) => known.startsWith(`${key}.`));
      const names = oneOf(members.map((member) => member.slice(key.length + 1)));
      throw new UsageError(`${placeOf(one)}: ${typed}: this is a section, not a value\nIndent ${names} below it.`);
    } else if (/[:=]/.test(key)) throw runOnKey(placeOf(one));
    else if (!key.startsWith("x-")) this.unknown.push(one);
  }

  has(key: string): boolean {
    return this.keys.has(key);
  }

  /** The value as strings, arrays and objects. */
  raw(key: string): unknown {
    const one = this.keys.get(key);
    return one && plainValue(one.item);
  }

  /** Reads the key's value, or `value` in its place. An error names the key and the line. */
  read<T>(key: string, kind: Pick<Kind<T>, "schema">, value = this.raw(key)): T {
    const { file, item, typed } = this.at(key);
    const originAt = (path: PropertyKey[]): string => `${file.name}:${lineAt(item, path)}: ${typed}`;
    return readValue(kind, value, originAt, file.folder);
  }

  isOn(key: string): boolean {
    return this.has(key) && this.read(key, onOrOff);
  }

  /** Gives the key's value, or `value` on its behalf, to a setting. */
  copy(key: string, setting: string, value = this.raw(key), layer = this.given): void {
    layer.set(setting, { value: this.read(key, kindOf(setting), value), origin: this.origin(key) });
    if (layer === this.given) this.keysOf.set(setting, this.at(key).typed);
  }

  imply(key: string, setting: string, value = this.raw(key)): void {
    this.copy(key, setting, value, this.implied);
  }

  note(key: string, text: string): void {
    const at = this.at(key);
    this.notes.push({ at, text: `${at.typed} ${text}` });
  }

  ignore(key: string, reason: string): void {
    this.note(key, `is ignored: ${reason}`);
  }

  /** Ignores the key if it is there, and hides it from the rules. */
  drop(key: string, reason: string): void {
    if (this.has(key)) this.ignore(key, reason);
    this.keys.delete(key);
  }

  refuse(key: string, complaint: string): never {
    throw new UsageError(`${this.origin(key)}: ${complaint}`);
  }

  /** In the order of the files. None repeats a value. */
  warnings(): string[] {
    const named = this.unknown.slice(0, MOST_UNKNOWN_KEYS).map((at) => ({ at, text: this.describeUnknown(at) }));
    const order = ({ file }: OldKey): number => this.files.indexOf(file);
    const warnings = [...this.notes, ...named]
      .sort((a, b) => order(a.at) - order(b.at) || a.at.line - b.at.line)
      .map(({ at, text }) => `${placeOf(at)}: ${text}`);
    const rest = this.unknown.slice(MOST_UNKNOWN_KEYS);
    if (rest.length > 0) warnings.push(`${placeOf(rest[0])}: ${rest.length} more unknown keys are ignored`);
    return warnings;
  }

  private describeUnknown({ key, typed, line, item, file }: OldKey): string {
    // In `{pass: a,b}`, the end of the password reads as a key.
    const isTail = item.value === null && [...this.keys.values()].some((it) => it.file === file && it.line === line);
    if (isTail) return "a key with no value is ignored; if it is the end of the value before it, put that in quotes";
    const subject = `${quote(typed.split(/\s/)[0])} is ignored: it is not a key of ${this.format.title}`;
    const known = Object.keys(this.format.keys);
    const near = nearest(key, [...known, ...known.map((it) => it.split(".")[0])]);
    if (isOwnKey(key)) return `${subject}; set it in a second --config file that starts with \`router2g: 1\``;
    return near ? `${subject}; did you mean ${near}?` : subject;
  }

  private origin(key: string): string {
    return `${placeOf(this.at(key))}: ${this.at(key).typed}`;
  }

  private at(key: string): OldKey {
    const one = this.keys.get(key);
    if (!one) throw new Error(`${key} is not in the file`);
    return one;
  }
}

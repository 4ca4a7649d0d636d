import { dirname, resolve } from "node:path";
import { UsageError } from "../ipc/failure.js";
import { type Entry, lineAt, parseDocument, plainValue } from "./document.js";
import { type Field, FIELDS, isSwitch, variableName } from "./fields.js";
import type { Kind } from "./kinds.js";
import { readText } from "./text-file.js";
import { nearest, oneOf, printable, quote } from "./wording.js";

/** What one source of settings says, by file key. `origin` is how an error names the place. */
export type Layer = Map<string, { value: unknown; origin: string }>;

/** The text of each flag that was given, by its name without dashes. */
export type Flags = Record<string, unknown>;

export const FILE_VERSION = 1;

const FIELD_BY_KEY = new Map(FIELDS.map((field) => [field.key, field]));
const SECTIONS = new Set(FIELDS.filter(({ key }) => key.includes(".")).map(({ key }) => key.split(".")[0]));
/** What Kubernetes puts in `<SERVICE>_PORT`. */
const SERVICE_LINK = /^(?:tcp|udp|sctp):\/\//;

/** Reads one value, or throws an error that starts with its origin. */
export function readValue<T>(
  kind: Kind<T>,
  given: unknown,
  origin: string | ((path: PropertyKey[]) => string),
  folder = "",
): T {
  const result = kind.schema(folder).safeParse(given);
  if (result.success) return result.data;
  // A misspelt key also shows as a missing one, which is the less useful thing to say.
  const { issues } = result.error;
  const issue = issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0];
  const path = issue.code === "unrecognized_keys" ? [...issue.path, issue.keys[0]] : issue.path;
  throw new UsageError(`${typeof origin === "string" ? origin : origin(path)}: ${issue.message}`);
}

export function flagLayer(flags: Flags, fields = FIELDS): Layer {
  const layer: Layer = new Map();
  for (const { key, kind, flag } of fields) {
    if (!flag || flags[flag.name] === undefined) continue;
    const given = [flags[flag.name]].flat();
    const origin = `--${flag.name}`;
    const value = isSwitch(flag.name) ? !given.at(-1) : readValue(kind, kind.isList ? given : given.at(-1), origin);
    layer.set(key, { value, origin });
  }
  return layer;
}

/** A setting's variable is named after its file key, or after its flag. */
function variablesOf({ key, flag }: Field): string[] {
  return (flag && !isSwitch(flag.name) ? [key, flag.name] : [key]).map(variableName);
}

export function variableLayer(env: NodeJS.ProcessEnv, fields = FIELDS): Layer {
  const layer: Layer = new Map();
  for (const field of fields) {
    const origin = variablesOf(field).find((name) => env[name]);
    if (!origin || (origin.endsWith("_PORT") && SERVICE_LINK.test(env[origin] ?? ""))) continue;
    layer.set(field.key, { value: readValue(field.kind, env[origin], origin), origin });
  }
  return layer;
}

/** Other programs set variables with this prefix too, so only a near miss is worth a word. */
export function misspeltVariables(env: NodeJS.ProcessEnv): string[] {
  const prefix = variableName("");
  const known = ["CONFIG", ...FIELDS.flatMap(variablesOf).map((name) => name.slice(prefix.length))];
  return Object.keys(env).flatMap((name) => {
    const rest = name.slice(prefix.length);
    if (!name.startsWith(prefix) || known.includes(rest) || /SERVICE_|PORT_\d/.test(rest)) return [];
    const near = nearest(rest, known);
    return near ? [`${printable(name)} is not a setting, and is ignored; did you mean ${prefix}${near}?`] : [];
  });
}

export function fileLayer(file: string, onEmpty: (name: string) => void = () => {}): Layer {
  const name = printable(file);
  const { value, line } = parseDocument(readText(file, "configuration file"), name);
  const layer: Layer = new Map();
  if (value === null) {
    onEmpty(name);
    return layer;
  }
  if (!(value instanceof Map)) {
    throw new UsageError(`${name}:${line}: this is not a file of settings\nWrite one \`key: value\` on each line.`);
  }
  checkVersion(name, value.get("router2g"));
  value.delete("router2g");

  const folder = dirname(resolve(file));
  for (const [field, { item, keyLine }] of fieldsIn(value, name, "")) {
    if (item.value === null) continue;
    const origin = `${name}:${keyLine}: ${field.key}`;
    const twin = layer.get(field.key);
    if (twin) throw new UsageError(`${origin}: also set at ${twin.origin}\nKeep one of the two.`);
    const originAt = (path: PropertyKey[]): string => `${name}:${lineAt(item, path)}: ${field.key}`;
    layer.set(field.key, { value: readValue(field.kind, plainValue(item), originAt, folder), origin });
  }
  return layer;
}

function checkVersion(name: string, entry: Entry | undefined): void {
  if (!entry || (typeof entry.item.value === "string" && Number(entry.item.value) === FILE_VERSION)) return;
  throw new UsageError(
    `${name}:${entry.keyLine}: router2g: this release reads version ${FILE_VERSION} of the file, and no other\n` +
      `Start the file with \`router2g: ${FILE_VERSION}\`, or use the release that it was written for.`,
  );
}

function* fieldsIn(entries: Map<string, Entry>, name: string, prefix: string): Generator<[Field, Entry]> {
  for (const [part, entry] of entries) {
    const key = prefix + part;
    const { value } = entry.item;
    const field = FIELD_BY_KEY.get(key);
    const place = `${name}:${entry.keyLine}`;
    if (field) yield [field, entry];
    else if (key.startsWith("x-")) continue;
    else if (/[:=]/.test(key)) throw new UsageError(`${place}: a key runs into its value\nWrite it as \`key: value\`.`);
    else if (!SECTIONS.has(key)) throw new UsageError(`${place}: ${quote(key)} is not a setting\n${suggest(key)}`);
    else if (value instanceof Map) yield* fieldsIn(value, name, `${key}.`);
    else if (value !== null) {
      throw new UsageError(`${place}: ${key}: this is a section, not a value\nIndent ${keysOf(key)} below it.`);
    }
  }
}

function keysOf(section: string): string {
  const members = FIELDS.filter(({ key }) => key.startsWith(`${section}.`));
  return oneOf(members.map(({ key }) => key.slice(section.length + 1)));
}

function suggest(key: string): string {
  const keys = [...FIELD_BY_KEY.keys(), ...SECTIONS, "router2g"];
  const last = (dotted: string): string => dotted.slice(dotted.indexOf(".") + 1);
  // A key that is spelt right may be indented wrong.
  const near = nearest(key, keys) ?? keys.find((other) => last(other) === last(key));
  if (near) return `Did you mean ${near}?`;
  const [section] = key.split(".");
  return SECTIONS.has(section) ? `Use ${keysOf(section)}.` : "Remove it; docs/configuration.md lists the settings.";
}

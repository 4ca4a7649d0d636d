import * as yaml from "yaml";
import { UsageError } from "../base/errors.js";
import { SAVE_AS_UTF8, UNDECODED } from "./text-file.js";
import { quote } from "./wording.js";

/** A value in a YAML or JSON file, and the line that it starts on. A scalar is its text as typed; null is no value. */
export interface Item {
  line: number;
  value: string | null | Item[] | Map<string, Entry>;
}

export interface Entry {
  keyLine: number;
  item: Item;
}

/** A file's top-level keys. `name` is fit for a message, and `folder` is what its paths are relative to. */
export interface SettingsFile {
  name: string;
  folder: string;
  entries: Map<string, Entry>;
}

/** How many values aliases may stand for in all. Far above any honest file, and still quick to check. */
const MAX_ALIASED_VALUES = 500_000;
/** The parser keeps several objects for each value, and a file well under the size limit could exhaust the heap. */
const MAX_SEPARATORS = 1_000_000;
const MAX_DEPTH = 64;
const PLAIN_TAG = /^tag:yaml.org,2002:(?:str|int|float|bool|null|map|seq)$/;
const NULLS = new Set(["", "~", "null", "Null", "NULL"]);
const TOO_DEEP = "this is nested too deeply\nCheck that it is the right file.";
const QUOTE_IT = "If this is a value as it stands, put it in quotes.";

/** The parser's own messages may repeat the text at fault, which may be a password. */
const SYNTAX_ERRORS: Partial<Record<yaml.ErrorCode, string>> = {
  RESOURCE_EXHAUSTION: TOO_DEEP,
  TAB_AS_INDENT: "a tab is used to indent\nIndent with spaces.",
  BAD_INDENT: "the indentation is uneven, or a bracket is not closed\nLine up the keys of one section.",
  BAD_DQ_ESCAPE: "a backslash in double quotes starts no known escape\nDouble it, or use single quotes.",
  BAD_SCALAR_START: `a value starts with a character that YAML reserves\n${QUOTE_IT}`,
  BLOCK_AS_IMPLICIT_KEY: `a key follows a value\nCheck the indentation of the next line. ${QUOTE_IT}`,
  MULTILINE_IMPLICIT_KEY: "a key has no colon and space after it\nWrite it as `key: value`.",
  MISSING_CHAR: "a quote, comma, colon or dash is missing\nCheck this line and the one before it.",
};

/** What pasting leaves behind, which the parser can only call a syntax error. */
const STRAYS: [pattern: RegExp, message: string][] = [
  [/^ *```/, "this is a Markdown code fence\nRemove it, and the one at the other end."],
  [/^\s*\/[/*]/, "this is a comment in JavaScript's style\nStart it with # instead."],
  [/^[^#]*?:\u00a0|^ *\u00a0/, "this line has a no-break space\nType an ordinary space in its place."],
];

/** Parses text that came from `file`. Aliases and merge keys are resolved. */
export function parseDocument(text: string, file: string): Item {
  const lines = new yaml.LineCounter();
  const reader = new Reader(file, text, lines);
  if (text.includes("\0"))
    throw new UsageError(`${file} is not a text file\nGive a YAML or JSON file, saved as UTF-8.`);

  if (isTooDense(text)) {
    throw new UsageError(
      `${file} has more than ${MAX_SEPARATORS} lines and values\nSplit it over several --config files.`,
    );
  }

  let documents: yaml.Document.Parsed[];
  try {
    const options = { schema: "failsafe", uniqueKeys: false, prettyErrors: false, lineCounter: lines };
    documents = yaml.parseAllDocuments(text, options);
  } catch {
    throw new UsageError(`${file}: ${TOO_DEEP}`);
  }
  for (const { errors } of documents) {
    if (errors.length === 0) continue;
    for (const [pattern, message] of STRAYS) {
      const line = text.split("\n").findIndex((one) => pattern.test(one)) + 1;
      if (line > 0) throw new UsageError(`${file}:${line}: ${message}`);
    }
    const [{ code, pos }] = errors;
    reader.fail(pos[0], SYNTAX_ERRORS[code] ?? `this is not valid YAML or JSON\nCheck this line. ${QUOTE_IT}`);
  }
  const [first, second] = documents.map(({ contents }) => reader.read(contents, 0)).filter((it) => it.value !== null);
  if (second) {
    throw new UsageError(`${file}:${second.line}: a second document starts here\nRemove the --- above it.`);
  }
  return first ?? { line: 1, value: null };
}

function isTooDense(text: string): boolean {
  const separator = /[\n,[{]|[-?] /g;
  for (let count = 0; count <= MAX_SEPARATORS; count++) if (!separator.test(text)) return false;
  return true;
}

class Reader {
  private readonly anchors = new Map<string, { item: Item; size: number; height: number }>();
  /** Values so far, with each alias counted as all that it stands for. */
  private size = 0;
  private aliased = 0;
  /** The greatest depth within the value being read, aliases followed. */
  private deepest = 0;

  constructor(
    private readonly file: string,
    private readonly text: string,
    private readonly lines: yaml.LineCounter,
  ) {}

  fail(offset: number, message: string): never {
    throw new UsageError(`${this.file}:${this.lines.linePos(offset).line}: ${message}`);
  }

  read(node: yaml.ParsedNode | null, depth: number): Item {
    if (node === null) return { line: 1, value: null };
    const [offset] = node.range;
    if (yaml.isAlias(node)) return this.follow(node.source, offset, depth);
    if (node.tag && !PLAIN_TAG.test(node.tag)) {
      this.fail(offset, `a value starts with "!", which makes it a YAML tag\n${QUOTE_IT}`);
    }

    const [sizeBefore, deepestBefore] = [this.size++, this.deepest];
    this.deepest = 0;
    this.reach(depth, offset);
    const item = { line: this.lines.linePos(offset).line, value: this.valueOf(node, depth + 1) };
    if (node.anchor)
      this.anchors.set(node.anchor, { item, size: this.size - sizeBefore, height: this.deepest - depth });
    this.reach(deepestBefore, offset);
    return item;
  }

  private reach(depth: number, offset: number): void {
    if (depth > MAX_DEPTH) this.fail(offset, TOO_DEEP);
    this.deepest = Math.max(this.deepest, depth);
  }

  private valueOf(node: Exclude<yaml.ParsedNode, yaml.Alias.Parsed>, depth: number): Item["value"] {
    if (yaml.isMap(node)) return this.readMap(node, depth);
    if (yaml.isSeq(node)) return node.items.map((member) => this.read(member, depth));
    const [start, end] = node.range;
    const at = UNDECODED.test(node.source) ? this.text.slice(start, end).search(UNDECODED) : -1;
    if (at !== -1) this.fail(start + at, `this line is not valid UTF-8\n${SAVE_AS_UTF8}`);
    const isNull = node.type === "PLAIN" && !node.tag?.endsWith(":str") && NULLS.has(node.source);
    return isNull ? null : node.source;
  }

  private follow(name: string, offset: number, depth: number): Item {
    const anchor = this.anchors.get(name);
    if (!anchor) this.fail(offset, `a value starts with "*", but no anchor above has its name\n${QUOTE_IT}`);
    this.reach(depth + anchor.height, offset);
    this.size += anchor.size;
    this.aliased += anchor.size;
    if (this.aliased > MAX_ALIASED_VALUES) {
      this.fail(offset, `the aliases stand for more than ${MAX_ALIASED_VALUES} values\nUse fewer of them.`);
    }
    return anchor.item;
  }

  private readMap(node: yaml.YAMLMap.Parsed, depth: number): Map<string, Entry> {
    const entries = new Map<string, Entry>();
    const merged: Item[] = [];
    for (const pair of node.items) {
      const [offset] = pair.key?.range ?? node.range;
      const { value: key, line: keyLine } = this.read(pair.key, depth);
      if (typeof key !== "string") this.fail(offset, `a key is not plain text\n${QUOTE_IT}`);
      const item = pair.value ? this.read(pair.value, depth) : { line: keyLine, value: null };
      const earlier = entries.get(key);
      if (earlier) this.fail(offset, `${quote(key)} is also set on line ${earlier.keyLine}\nKeep one of the two.`);
      if (key === "<<") merged.push(...(Array.isArray(item.value) ? item.value : [item]));
      else entries.set(key, { keyLine, item });
    }
    for (const { value } of merged) {
      if (!(value instanceof Map)) this.fail(node.range[0], "<< merges what has no keys\nGive it a section's alias.");
      for (const [key, entry] of value) if (!entries.has(key)) entries.set(key, entry);
    }
    return entries;
  }
}

/** The key is not repeated, since the value in it may be a password. */
export function runOnKey(place: string): UsageError {
  return new UsageError(`${place}: a key runs into its value\nWrite it as \`key: value\`.`);
}

/** The item as strings, arrays and objects. Members with no value are left out. */
export function plainValue({ value }: Item): unknown {
  if (Array.isArray(value)) return value.map(plainValue);
  if (!(value instanceof Map)) return value;
  const members = [...value].filter(([, { item }]) => item.value !== null);
  return Object.fromEntries(members.map(([key, { item }]) => [key, plainValue(item)]));
}

/** The line of what `path` leads to inside the item, or of as much of the way as exists. */
export function lineAt(item: Item, path: PropertyKey[]): number {
  const [step, ...rest] = path;
  const { value } = item;
  let inner: Item | undefined;
  if (Array.isArray(value) && typeof step === "number") inner = value[step];
  if (value instanceof Map && typeof step === "string") inner = value.get(step)?.item;
  return inner ? lineAt(inner, rest) : item.line;
}

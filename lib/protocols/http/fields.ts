import { sliceTrimmed } from "./grammar.js";
import { Field } from "./known-fields.js";

/** Valid field lines as they go on the wire, each ending in CRLF, one character a byte. */
export type FieldLines = string;

/** The fields of a message: the text that they came in, and where the known ones stand in it. */
export class Fields {
  constructor(
    private readonly text: string,
    private readonly start: number,
    private readonly end: number,
    /** For each known field, in order: which it is, where its line starts, and where the next does. */
    private readonly marks: number[],
    private readonly present: Field,
  ) {}

  /** How much text they keep in memory. */
  get textLength(): number {
    return this.text.length;
  }

  /** It reads every line. */
  count(): number {
    return this.text.slice(this.start, this.end).split("\n").length - 1;
  }

  has(fields: Field): boolean {
    return (this.present & fields) !== 0;
  }

  /** The values of a known field, joined as a list, or null if it is absent. */
  get(field: Field): string | null {
    if (!this.has(field)) return null;
    const { marks } = this;
    let joined: string | null = null;
    for (let at = 0; at < marks.length; at += 3) {
      if (marks[at] !== field) continue;
      const value = valueOf(this.text, marks[at + 1], marks[at + 2]);
      joined = joined === null ? value : `${joined}, ${value}`;
    }
    return joined;
  }

  /** The values of a known field that is no list. */
  each(field: Field): string[] {
    const { marks } = this;
    const values: string[] = [];
    for (let at = 0; at < marks.length; at += 3) {
      if (marks[at] === field) values.push(valueOf(this.text, marks[at + 1], marks[at + 2]));
    }
    return values;
  }

  /** Whether any line holds this text: a quick way to rule a value out. */
  mentions(text: string): boolean {
    return this.text.includes(text, this.start);
  }

  /** As `get`, for any name in lower case. It reads every line, and so is for what is off by default. */
  named(name: string): string | null {
    return findValue(this.text.slice(this.start, this.end), name);
  }

  /** Every line as it came, but for those of the given known fields. */
  without(fields: Field): FieldLines {
    const { text, marks } = this;
    let kept = "";
    let from = this.start;
    for (let at = 0; at < marks.length; at += 3) {
      if ((marks[at] & fields) === 0) continue;
      if (from < marks[at + 1]) kept += text.slice(from, marks[at + 1]);
      from = marks[at + 2];
    }
    return from < this.end ? kept + text.slice(from, this.end) : kept;
  }
}

export const NO_FIELDS = new Fields("", 0, 0, [], Field.None);

function valueOf(text: string, lineStart: number, nextLine: number): string {
  return sliceTrimmed(text, text.indexOf(":", lineStart) + 1, nextLine - 2);
}

/** Calls `visit` with each line's name, in lower case, and its value. */
export function forEachField(lines: FieldLines, visit: (name: string, value: string, line: string) => void): void {
  for (let start = 0, next; start < lines.length; start = next) {
    next = lines.indexOf("\n", start) + 1;
    const name = lines.slice(start, lines.indexOf(":", start)).toLowerCase();
    visit(name, valueOf(lines, start, next), lines.slice(start, next));
  }
}

/** The values of the lines with this name, which is in lower case, joined as a list. */
export function findValue(lines: FieldLines, name: string): string | null {
  let joined: string | null = null;
  for (let start = 0, next; start < lines.length; start = next) {
    next = lines.indexOf("\n", start) + 1;
    const colon = start + name.length;
    if (lines[colon] !== ":" || lines.slice(start, colon).toLowerCase() !== name) continue;
    const value = valueOf(lines, start, next);
    joined = joined === null ? value : `${joined}, ${value}`;
  }
  return joined;
}

/** CGI and its heirs take `X_User` and `X.User` for `X-User`, so a rule about one must hold for the others. */
export function withoutLookalikes(lines: FieldLines, names: readonly string[]): FieldLines {
  const asCgiReads = (name: string): string => name.toLowerCase().replace(/[^a-z\d]/g, "-");
  const unwanted = names.map(asCgiReads);
  let kept = "";
  forEachField(lines, (name, _value, line) => {
    if (!unwanted.includes(asCgiReads(name))) kept += line;
  });
  return kept;
}

export function withoutNames(lines: FieldLines, names: readonly string[]): FieldLines {
  const unwanted = new Set(names);
  let kept = "";
  forEachField(lines, (name, _value, line) => {
    if (!unwanted.has(name)) kept += line;
  });
  return kept;
}

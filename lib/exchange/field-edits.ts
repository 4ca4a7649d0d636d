import { findValue, forEachField, type FieldLines } from "../http1/fields.js";
import type { FieldEdits } from "../routing/changes.js";
import { fillIn } from "./placeholders.js";

export function hasEdits({ remove, set, add }: FieldEdits): boolean {
  return remove.length + set.length + add.length > 0;
}

/** CGI and its heirs take `X_User` for `X-User`, so a rule about one must hold for the other. */
function asCgiReads(name: string): string {
  return name.toLowerCase().replaceAll("_", "-");
}

/** `valueOf` gives what a placeholder in a value stands for. */
export function edit(
  lines: FieldLines,
  { remove, set, add }: FieldEdits,
  valueOf: (placeholder: string) => string | undefined,
): FieldLines {
  const write = (fields: FieldEdits["set"]): FieldLines =>
    fields.map(([name, value]) => `${name}: ${value.includes("{{") ? fillIn(value, valueOf) : value}\r\n`).join("");
  const unwanted = [...remove, ...set.map(([name]) => name)].map(asCgiReads);
  let edited = "";
  forEachField(lines, (name, _value, line) => {
    if (!unwanted.includes(asCgiReads(name))) edited += line;
  });
  edited += write(set);
  return edited + write(add.filter(([name]) => findValue(edited, name.toLowerCase()) === null));
}

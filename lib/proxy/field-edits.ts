import { findValue, withoutLookalikes, type FieldLines } from "../protocols/http/fields.js";
import type { FieldEdits } from "../routing/changes.js";
import { fillIn } from "./placeholders.js";

export function hasEdits({ remove, set, add }: FieldEdits): boolean {
  return remove.length + set.length + add.length > 0;
}

/** `valueOf` gives what a placeholder in a value stands for. */
export function edit(
  lines: FieldLines,
  { remove, set, add }: FieldEdits,
  valueOf: (placeholder: string) => string | undefined,
): FieldLines {
  const write = (fields: FieldEdits["set"]): FieldLines =>
    fields.map(([name, value]) => `${name}: ${value.includes("{{") ? fillIn(value, valueOf) : value}\r\n`).join("");
  const edited = withoutLookalikes(lines, [...remove, ...set.map(([name]) => name)]) + write(set);
  return edited + write(add.filter(([name]) => findValue(edited, name.toLowerCase()) === null));
}

import damerauLevenshtein from "damerau-levenshtein";
import { escapeControls } from "../base/terminal.js";

const LONGEST_QUOTE = 80;

/** Text from outside, fit for one line of a message. Blanks that look like spaces or like nothing are spelled out. */
export function printable(text: string): string {
  const spell = (blank: string): string => `\\u${blank.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return escapeControls(text).replace(/[\u00a0\u200b\u202f\u2060\ufeff]/g, spell);
}

export function quote(text: string): string {
  return `"${printable(text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE)}…` : text)}"`;
}

/** "a, b or c" */
export function oneOf(choices: readonly string[]): string {
  return choices.length < 2 ? choices.join("") : `${choices.slice(0, -1).join(", ")} or ${choices.at(-1)}`;
}

/** The name that `typed` most likely stands for, if any is close. Case and separators do not count. */
export function nearest(typed: string, names: readonly string[]): string | undefined {
  const bare = (name: string): string => name.toLowerCase().replace(/[^a-z0-9]/g, "");
  const wanted = bare(typed.slice(0, LONGEST_QUOTE));
  let best: string | undefined;
  let least = Math.min(3, Math.ceil(wanted.length / 4)) + 1;
  for (const name of names) {
    const edits = editDistance(wanted, bare(name));
    if (edits < least) [best, least] = [name, edits];
  }
  return best;
}

/** Two neighbours that have changed places count as one edit. */
export function editDistance(a: string, b: string): number {
  return damerauLevenshtein(a, b).steps;
}

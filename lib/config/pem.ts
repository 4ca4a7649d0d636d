// A setting that names a PEM file may hold the PEM text itself.
import { readText } from "./text-file.js";

export function isPemText(value: string): boolean {
  return value.includes("-----BEGIN ");
}

/** The text that such a setting stands for. `what` names the file in errors. Throws `UsageError`. */
export function readPem(value: string, what: string): string {
  return isPemText(value) ? value : readText(value, what);
}

/** How a message names the setting's value: a path as it is, and text, which may be a key, never by its content. */
export function pemName(value: string, key: string): string {
  return isPemText(value) ? `the text of ${key}` : value;
}

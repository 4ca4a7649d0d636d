// Finds each `{{name}}` in a header rule or an error page that the router would not fill in.
import { oneOf, quote } from "./wording.js";

export const HEADER_PLACEHOLDERS = ["client", "host", "scheme", "request_id", "brace"];
const PAGE_PLACEHOLDERS = ["status", "reason", "message", "host", "request_id"];

/** Wider than the names that are known, so as to catch `{{client-ip}}` and `{{ .Host }}`. */
const PLACEHOLDER = /\{\{\s*([\w.$-]+)\s*\}\}/g;
const NEVER_SHOWN = /<!--.*?(?:-->|$)|<(script|style|template)\b.*?(?:<\/\1\s*>|$)/gis;

/** The cause and the mend, or null if every placeholder is known. */
function unknownAmong(known: string[], text: string): [cause: string, mend: string] | null {
  const name = Array.from(text.matchAll(PLACEHOLDER), (match) => match[1]).find((one) => !known.includes(one));
  if (name === undefined) return null;
  return [`${quote(`{{${name}}}`)} is not a placeholder`, oneOf(known.map((one) => `{{${one}}}`))];
}

export function headerPlaceholderError(value: string): string | null {
  const unknown = unknownAmong(HEADER_PLACEHOLDERS, value);
  return unknown && `${unknown[0]}\nUse ${unknown[1]}, which is a plain {.`;
}

/** The value for a header rule that sends `text` as it is. */
export function literalHeader(text: string): string {
  return text.replace(/\{(?=\{)/g, "{{brace}}");
}

/** With no script to fill it in, an unknown placeholder would reach visitors as it is. */
export function pagePlaceholderError(page: string): string | null {
  const unknown = hasScript(page) ? null : unknownInMarkup(page);
  return unknown && `${unknown[0]}\nUse ${unknown[1]}, or write &#123; for a brace that is to be shown.`;
}

/** A page's own script may fill in its markup, as Vue does, so there it is no error. */
export function pagePlaceholderWarning(page: string): string | null {
  const unknown = hasScript(page) ? unknownInMarkup(page) : null;
  return unknown && `${unknown[0]} of the router's (${unknown[1]}), and is left to the page's scripts`;
}

function hasScript(page: string): boolean {
  return /<script\b/i.test(page);
}

function unknownInMarkup(page: string): ReturnType<typeof unknownAmong> {
  return unknownAmong(PAGE_PLACEHOLDERS, page.replace(NEVER_SHOWN, " "));
}

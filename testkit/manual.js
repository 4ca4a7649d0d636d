import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./files.js";

export function readPage(path) {
  return readFileSync(join(ROOT, path), "utf8");
}

/** What stands under a `##` heading, up to the next. */
export function sectionOf(page, heading) {
  const section = page.split(/^## /m).find((part) => part.startsWith(`${heading}\n`));
  if (!section) throw new Error(`the page has no section called ${heading}`);
  return section;
}

export function codeBlocks(text, language) {
  return [...text.matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\`$`, "gms"))].map(([, code]) => code);
}

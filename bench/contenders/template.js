import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/**
 * Copies a configuration file from this folder to the site's, filling in each `{{name}}`.
 * @param {string} file
 * @param {import("../harness/testbed.js").Site} values the site, and whatever else the file names
 * @returns {string} the path of the copy
 */
export function writeConfiguration(file, values) {
  const template = readFileSync(new URL(file, import.meta.url), "utf8");
  const path = join(values.folder, file);
  const filled = template.replace(/\{\{(\w+)\}\}/g, (_, name) => values[name]);
  writeFileSync(path, filled);
  return path;
}

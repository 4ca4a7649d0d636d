import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/**
 * Fills in each `{{name}}`. A line that starts with `{{if name}}` is kept only when that value is set, and one that
 * starts with `{{each name}}` is repeated for each `{{item}}` of that list, which `{{index}}` numbers.
 * @param {string} template
 * @param {object} values
 * @returns {string}
 */
export function fillIn(template, values) {
  const fill = (line, own) => line.replace(/\{\{(\w+)\}\}/g, (_, name) => own?.[name] ?? values[name]);
  const lines = template.split("\n").flatMap((line) => {
    const [marker, kind, name] = /\{\{(if|each) (\w+)\}\}/.exec(line) ?? [];
    if (!marker) return fill(line);
    const rest = line.replace(marker, "");
    if (kind === "if") return values[name] ? fill(rest) : [];
    return values[name].map((item, index) => fill(rest, { item, index }));
  });
  return lines.join("\n");
}

/**
 * Copies a configuration file from this folder to the site's, filled in.
 * @param {string} file
 * @param {import("../harness/testbed.js").Site} values the site, and whatever else the file names
 * @returns {string} the path of the copy
 */
export function writeConfiguration(file, values) {
  const path = join(values.folder, file);
  const template = readFileSync(new URL(file, import.meta.url), "utf8");
  writeFileSync(path, fillIn(template, { instanceId: values.backends[0], ...values }));
  return path;
}

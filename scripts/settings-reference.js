// Writes config/router2g.schema.json and docs/settings.md from the records in lib/config/settings/. Compile first.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describeDefault, DECLARATIONS, variableName } from "#lib/config/declarations";
import { jsonSchemaOf } from "#lib/config/json-schema";
import { FILE_VERSION } from "#lib/config/own-file";
import { withoutLinks } from "./markdown.js";
import { ROOT } from "./project.js";

const SCRIPT = "scripts/settings-reference.js";
const NOTICE = `Made by \`node ${SCRIPT}\`. Do not edit.`;

const about = (help) => help && { description: withoutLinks(help) };

/** A key with no value is unset. */
function orUnset(schema) {
  if (schema.enum) return { enum: [...schema.enum, null] };
  if (schema.anyOf) return { anyOf: [...schema.anyOf, { type: "null" }] };
  return { ...schema, type: [schema.type, "null"].flat() };
}

export function configSchema() {
  const properties = { router2g: { description: "The version of this file's format.", const: FILE_VERSION } };
  for (const setting of DECLARATIONS) {
    const { key, kind, help, default: value, defaultText } = setting;
    const [name, section] = key.split(".").reverse();
    if (section) properties[section] ??= { type: ["object", "null"], properties: {}, additionalProperties: false };
    (section ? properties[section].properties : properties)[name] = {
      ...about(`${help} Default: ${describeDefault(setting) ?? "none"}.`),
      ...orUnset(jsonSchemaOf(kind.schema(""))),
      ...(value !== null && !defaultText && { default: kind.show(value) }),
    };
  }
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    $comment: NOTICE,
    title: "router2g's configuration",
    type: "object",
    properties,
    patternProperties: { "^x-": true },
    additionalProperties: false,
  };
}

const INTRODUCTION = `# Settings

<!-- ${NOTICE} -->

A setting comes from the first of these that has it: a flag, a variable, a \`--config\` file (the last file first), the
default. \`router2g config check FILE\` checks a file and prints the effective settings.

A dot stands for nesting: \`tls.port\` is \`port\` under \`tls\`. The last column says what applies a new value to a running
router: \`router2g reload\`, \`router2g upgrade\` or a restart. Turning TLS on or off also needs a restart.`;

/** Prettier would pad every cell to the width of the longest. */
function table(heading, columns, rows) {
  const lines = [columns, columns.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
  return `## ${heading}\n\n<!-- prettier-ignore -->\n${lines.join("\n")}`;
}

function settingRow(setting) {
  const { key, kind, help, flag, appliedBy = "reload" } = setting;
  const names = [!kind.isSection && variableName(key), flag && `--${flag}`].filter(Boolean);
  const elsewhere = names.map((name) => `\`${name}\``).join(", ") || "only in a file";
  return [`\`${key}\``, describeDefault(setting) ?? "none", help, elsewhere, appliedBy];
}

export function settingsPage() {
  const columns = ["Key", "Default", "Meaning", "Variable, flag", "Applied by"];
  const sections = [...new Set(DECLARATIONS.map(({ section }) => section))].map((heading) =>
    table(heading, columns, DECLARATIONS.filter(({ section }) => section === heading).map(settingRow)),
  );
  const routeKeys = Object.entries(configSchema().properties.routes.items.properties);
  const routeRows = routeKeys.map(([key, { description }]) => [`\`${key}\``, description]);
  const note = "These are the keys of an entry in `routes`. Only `uri` is required. A reload applies all.";
  return `${[INTRODUCTION, ...sections, table("A route's keys", ["Key", "Meaning"], routeRows), note].join("\n\n")}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const { format, resolveConfig } = await import("prettier");
  const filepath = join(ROOT, "config/router2g.schema.json");
  const options = { ...(await resolveConfig(filepath)), filepath };
  writeFileSync(filepath, await format(JSON.stringify(configSchema()), options));
  writeFileSync(join(ROOT, "docs/settings.md"), settingsPage());
}

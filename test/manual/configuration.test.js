import { readdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import Ajv from "ajv";
import t from "tap";
import { parse } from "yaml";
import { FIELDS } from "#lib/config/fields";
import { readValue } from "#lib/config/layers";
import { describeSettings, loadSettings } from "#lib/config/load";
import { needsRestart } from "#lib/config/reloading";
import { configSchema, defaultsByKey } from "../../scripts/config-schema.js";
import { codeSpans, settingRows, tableRows } from "../../scripts/markdown.js";
import { save } from "../config/helpers.js";
import { ROOT } from "../../testkit/files.js";
import { codeBlocks, readPage } from "../../testkit/manual.js";

const rows = settingRows(readPage("docs/configuration.md"));
const schema = JSON.parse(readPage("config/router2g.schema.json"));
const validate = new Ajv({ allowUnionTypes: true }).compile(schema);
const complaints = (value) => (validate(value) ? [] : validate.errors);
const load = (yaml) => loadSettings({ config: save(`router2g: 1\n${yaml}`) }, {}).settings;

/** Defaults that the page can only put in words. */
const IN_WORDS = ["state_dir", "warmup"];

/** The values that a cell starts with. One that starts with a word says that nothing is set. */
function statedDefault(cell, kind) {
  const [values] = /^(?:\d+|`[^`]+`(?:, `[^`]+`)*)(?=$|, (?:or|for) )/.exec(cell) ?? [];
  return values === undefined ? null : kind.show(readValue(kind, values.replaceAll("`", ""), cell));
}

t.test("the page has every setting and no other, with its flag and its default", async (t) => {
  t.strictSame([...rows.settings.keys()].sort(), FIELDS.map(({ key }) => key).sort());
  const defaults = defaultsByKey();
  const orNull = (value) => (isDeepStrictEqual(value, []) || isDeepStrictEqual(value, {}) ? null : value);
  for (const { key, kind, flag } of FIELDS) {
    const { Flag = "", Default } = rows.settings.get(key);
    const stated = IN_WORDS.includes(key) ? defaults.get(key) : statedDefault(Default, kind);
    t.strictSame([codeSpans(Flag), stated], [flag ? [`--${flag.name}`] : [], orNull(defaults.get(key))], key);
  }
  const routeKeys = Object.keys(schema.properties.routes.items.properties);
  t.strictSame(["uri", "targets", ...rows.routeKeys.keys()].sort(), routeKeys.sort(), "and every key of a route");
});

t.test("the manual names the settings that need a restart", async (t) => {
  const row = tableRows(readPage("docs/operating.md")).find((row) => /until a restart/.test(row["After a reload"]));
  const named = codeSpans(row.Settings);
  const isNamed = ({ key }) => named.includes(key) || named.includes(key.replace(/\..*/, ".*"));
  const keys = (fields) => fields.map(({ key }) => key);
  t.strictSame(keys(FIELDS.filter(isNamed)), keys(FIELDS.filter(needsRestart)));
});

t.test("the JSON Schema is current", async (t) => {
  t.strictSame(schema, configSchema(), "if not, run: npx tsc && node scripts/config-schema.js");
});

t.test("it accepts the example, the manual's files, and what config check prints", async (t) => {
  const example = readPage("config/router2g.example.yml");
  t.match(example, /^# yaml-language-server: \$schema=router2g\.schema\.json$/m);
  t.strictSame(complaints(parse(example)), []);
  const uncommented = example.replace(/^( *)# (?= *(?:[a-z0-9_]+:|- ))/gm, "$1");
  t.ok(parse(uncommented).routes[1].targets);
  t.strictSame(complaints(parse(uncommented)), [], "with what it comments out");
  t.strictSame(complaints(describeSettings(load("routes: [a.test=h:1]"))), []);
  for (const name of readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"))) {
    const files = codeBlocks(readPage(`docs/${name}`), "yaml").filter((block) => /^router2g: 1$/m.test(block));
    for (const file of files) t.strictSame(complaints(parse(file)), [], name);
  }
});

t.test("it agrees with the router", async (t) => {
  const good = [
    'port: "80"\nworkers: auto\nbind:',
    "timeouts: {connect: 1m30s, response: 5, attempt: off}",
    "log: {format: 2012}\nlimits: {request_body: 1.5 MB}",
    "routes: a.test=h:1\nsticky: {cookies: none}\nx-mine: [1]",
    "response_headers: {set: {X-A: [1, b]}}",
  ];
  for (const yaml of good) {
    load(yaml);
    t.strictSame(complaints(parse(yaml)), [], yaml);
  }
  const bad = [
    "prot: 80",
    "port: 65536",
    "port: eighty",
    "workers: 0",
    "http2: perhaps",
    "balancing: random",
    "tls: on",
    "gzip: {level: 10}",
    "timeouts: {conect: 1s}",
    "timeouts: {connect: soon}",
    "limits: {request_head: 64 furlongs}",
    "log: {fields: [colour]}",
    "routes: [{uri: a.test}]",
    "routes: [{uri: a.test, targets: 'h:1', timeouts: {idle: 1s}}]",
  ];
  for (const yaml of bad) {
    t.throws(() => load(yaml), /\.yml:2: /);
    t.notOk(validate(parse(yaml)), yaml);
  }
});

import { readdirSync } from "node:fs";
import { join } from "node:path";
import Ajv from "ajv";
import t from "tap";
import { parse } from "yaml";
import { describeSettings, loadSettings } from "#lib/config/load";
import { configSchema, settingsPage } from "../../scripts/settings-reference.js";
import { save } from "../config/helpers.js";
import { ROOT } from "../../testkit/files.js";
import { codeBlocks, readPage } from "../../testkit/manual.js";

const schema = JSON.parse(readPage("config/router2g.schema.json"));
const validate = new Ajv({ allowUnionTypes: true }).compile(schema);
const complaints = (value) => (validate(value) ? [] : validate.errors);
const load = (yaml) => loadSettings({ config: save(`router2g: 1\n${yaml}`) }, {}).settings;

t.test("the JSON Schema and the reference page are current", async (t) => {
  const mend = "if not, run: npm run build && node scripts/settings-reference.js";
  t.strictSame(schema, configSchema(), mend);
  t.equal(readPage("docs/settings.md"), settingsPage(), mend);
});

t.test("the schema accepts the example, the manual's files, and what config check prints", async (t) => {
  const example = readPage("config/router2g.example.yml");
  t.match(example, /^# yaml-language-server: \$schema=router2g\.schema\.json$/m);
  t.strictSame(complaints(parse(example)), []);
  t.strictSame(loadSettings({ config: save(example) }, {}).settings, load(""), "as it stands, it holds only defaults");
  const uncommented = example.replace(/^( *)# (?= *(?:[a-z0-9_]+:|- ))/gm, "$1");
  t.ok(parse(uncommented).routes[1].targets);
  t.strictSame(complaints(parse(uncommented)), [], "with what it comments out");
  t.strictSame(loadSettings({ config: save(uncommented) }, {}).warnings, []);
  t.strictSame(complaints(describeSettings(load("routes: [a.test=h:1]"))), []);
  for (const name of readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"))) {
    const files = codeBlocks(readPage(`docs/${name}`), "yaml").filter((block) => /^router2g: 1$/m.test(block));
    for (const file of files) t.strictSame(complaints(parse(file)), [], name);
  }
});

t.test("the schema agrees with the router", async (t) => {
  const good = [
    'port: "80"\nworkers: auto\nbind:',
    "timeouts: {connect: 1m30s, response: 5, attempt: off}",
    "log: {format: 2012}\nlimits: {request_body: 1.5 MB}",
    "unregister_grace: never",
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
    "routes: [{targets: 'h:1'}]",
    "routes: [{uri: a.test, targets: 'h:1', timeouts: {idle: 1s}}]",
  ];
  for (const yaml of bad) {
    t.throws(() => load(yaml), /\.yml:2: /);
    t.notOk(validate(parse(yaml)), yaml);
  }
});

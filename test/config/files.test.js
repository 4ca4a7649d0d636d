import { truncateSync } from "node:fs";
import fc from "fast-check";
import t from "tap";
import { loadSettings } from "#lib/config/load";
import { MAX_FILE_SIZE } from "#lib/config/text-file";
import { UsageError } from "#lib/base/errors";
import { folder, refuses, save } from "./helpers.js";

const open = (config) => loadSettings({ config }, {});
const read = (content) => open(save(content)).settings;

const SAMPLE = `router2g: 1
port: 9090
drain_wait: 90
bus:
  expire_while_down: true
status:
  user: José
  password: 007
`;

t.test("a file reads the same however it was saved", async (t) => {
  const wanted = read(SAMPLE);
  t.has(wanted, {
    port: 9090,
    drainWait: 90_000,
    bus: { expireWhileDown: true },
    status: { user: "José", password: "007" },
  });
  const json = `{\n\t"port": 9090, "drain_wait": 90, "bus": {"expire_while_down": true},\n\t"status": {"user": "Jos\\u00e9", "password": "007"},\n}`;
  const variants = {
    CRLF: SAMPLE.replaceAll("\n", "\r\n"),
    CR: SAMPLE.replaceAll("\n", "\r"),
    "byte-order mark": `\ufeff${SAMPLE}`,
    "UTF-16": Buffer.from(`\ufeff${SAMPLE}`, "utf16le"),
    "big-endian UTF-16": Buffer.from(`\ufeff${SAMPLE}`, "utf16le").swap16(),
    "Latin-1 in comments": Buffer.concat([Buffer.from(SAMPLE.trimEnd()), Buffer.from(" # café\n# é\n", "latin1")]),
    "quoted numbers": SAMPLE.replace(/: (\d+)/g, ': "$1"'),
    yes: SAMPLE.replace("true", "yes"),
    On: SAMPLE.replace("true", "On"),
    "1m30s": SAMPLE.replace(": 90\n", ": 1m30s\n"),
    "document marks": `%YAML 1.1\n---\n${SAMPLE}...\n---\n`,
    tags: SAMPLE.replace("007", "!!str 007").replace("9090", "!!int 9090"),
    anchors: `x-base: &base {user: José, password: other}\n${SAMPLE.replace("user: José", "<<: *base")}`,
    "dotted keys": SAMPLE.replace("bus:\n  ", "bus."),
    "JSON with tabs and a last comma": json,
  };
  for (const [name, content] of Object.entries(variants)) t.strictSame(read(content), wanted, name);
});

t.test("a value that did not decode names its line, and says to save as UTF-8", async (t) => {
  const latin1 = (text) => () => read(Buffer.from(text, "latin1"));
  refuses(t, latin1(SAMPLE), /\.yml:7: this line is not valid UTF-8\nSave the file as UTF-8\.$/);
  refuses(t, latin1("# é\ntracing:\n  key: >-\n    a\n    é\n"), /\.yml:5: this line is not valid UTF-8/);
  refuses(t, () => read(Buffer.from(SAMPLE, "utf16le")), /not a text file\n.*saved as UTF-8/);
  const withPage = (bytes) => {
    save(bytes, "404.html");
    return read(`error_pages: ${folder}`).proxy.errorPages.pages[404];
  };
  refuses(t, () => withPage(Buffer.from("<!-- é\n-->\ncafé", "latin1")), /404\.html:3: .*\nSave the file as UTF-8/);
  refuses(t, () => withPage(Buffer.from("Gone", "utf16le")), /404\.html:1: .*\nSave the file as UTF-8/);
  t.match(withPage(Buffer.from("<!-- é -->Gone", "latin1")), /-->Gone$/);
  t.equal(withPage(Buffer.from("\ufeffcafé", "utf16le")), "café");
});

t.test("a password stays as typed", async (t) => {
  for (const password of ["007", "1e3", "0x1F", "1.10", "no", "12345678901234567890123", "2020-01-01", "a#b"]) {
    t.equal(read(SAMPLE.replace("007", password)).status.password, password);
  }
});

t.test("a broken password is not repeated", async (t) => {
  for (const line of [
    ": *hunter2",
    ": !hunter2",
    ": &hunter2",
    ": @hunter2",
    ': "hunter2',
    ": a: hunter2",
    ":hunter2",
    ": [hunter2]",
  ]) {
    t.notMatch(
      refuses(t, () => read(SAMPLE.replace(": 007", line)), /yml:\d+: /),
      /hunter/,
    );
  }
  t.notMatch(
    refuses(t, () => read("status: {user: a, password:hunter2}"), /runs into its value/),
    /hunter/,
  );
});

t.test("an error names the file, the line and the key", async (t) => {
  const cases = [
    ["port: 1\nwokrers: 2", /\.yml:2: "wokrers" is not a setting\nDid you mean workers\?/],
    ["drainTimeout: 2", /Did you mean drain_timeout\?/],
    ["timeouts:\n\n  conect: 2", /:3: "timeouts.conect" is not a setting\nDid you mean timeouts.connect\?/],
    ["tls:\ncert: a.pem", /Did you mean tls.cert\?/],
    ["backend_tls:\n  pinning: a", /Use ca, public_ca, cert or key/],
    ["__proto__: {port: 1}", /"__proto__" is not a setting/],
    ["tls: true", /:1: tls: this is a section/],
    ["\nlimits:\n  request_head: big", /:3: limits.request_head: "big" is not a size/],
    ["port: [1]", /:1: port: a list or section is given where a port belongs/],
    ["trusted_proxies:\n- ::1\n- nobody", /:3: trusted_proxies: "nobody"/],
    ["routes:\n- a=h:1\n- uri: b\n  target: h:1", /:4: routes: "target" is not a key of a route\nDid you mean targets/],
    ["routes:\n- uri: b\n  targets:\n  - h:1\n  - h", /:5: routes: "h" is not a target/],
    ["routes:\n- uri: b", /:2: routes: a route has no target/],
    ["port: 1\n\nport: 2", /:3: "port" is also set on line 1/],
    ["tls.port: 1\ntls: {port: 2}", /:2: tls.port: also set at .*:1/],
    ["router2g: 2", /:1: router2g: this release reads version 1/],
    ["port: 1\n---\nport: 2", /:3: a second document/],
    ["tls:\n\tport: 1", /:2: a tab/],
    ["```yaml\nport: 1\n```", /:1: this is a Markdown code fence/],
    ['// mine\n{"port": 1}', /:1: this is a comment/],
    ["bind: ::1\nport:\u00a01\nworkers: 1", /:2: this line has a no-break space/],
    ["- port: 1", /not a file of settings/],
    [Buffer.from([0x7f, 0x45, 0x4c, 0x46, 0, 0, 0]), /not a text file/],
  ];
  for (const [content, pattern] of cases) refuses(t, () => read(content), pattern);
  refuses(t, () => open(`${folder}/absent.yml`), /absent.yml: there is no such file/);
  refuses(t, () => open(folder), /it is a directory/);
});

t.test("an empty file is worth a warning", async (t) => {
  t.match(open(save("# nothing\n")).warnings, [/is empty/]);
});

t.test("a file that would exhaust memory is refused", async (t) => {
  const huge = save("");
  truncateSync(huge, MAX_FILE_SIZE + 1);
  refuses(t, () => open(huge), /larger than 16 MiB/);
  refuses(t, () => open("/dev/zero"), /larger than 16 MiB/);
  refuses(t, () => read(`nats: [${"a,".repeat(4_000_000)}]`), /more than 1000000 lines and values/);
  const levels = Array.from({ length: 30 }, (_, n) => `x-${n + 1}: &a${n + 1} [${`*a${n}, `.repeat(9)}]`);
  refuses(t, () => read(["x-0: &a0 h:1", ...levels, "nats: *a30"].join("\n")), /the aliases stand for more than/);
  refuses(t, () => read("nats: &loop [*loop]"), /no anchor above/);
  refuses(t, () => read(`nats: ${"[".repeat(100)}${"]".repeat(100)}`), /nested too deeply/);
  refuses(t, () => read(`nats: ${"[".repeat(20_000)}${"]".repeat(20_000)}`), /nested too deeply/);
  const chain = Array.from(
    { length: 200 },
    (_, n) => `x-${n + 1}: &a${n + 1} ${"[".repeat(20)}*a${n}${"]".repeat(20)}`,
  );
  refuses(t, () => read(["x-0: &a0 h", ...chain, "nats: *a200"].join("\n")), /nested too deeply/);
});

t.test("one anchor may serve many routes", async (t) => {
  const routes = Array.from({ length: 1000 }, (_, n) => `- {uri: a${n}.test, targets: *pool}`);
  t.equal(read(["x-pool: &pool [h:1, h:2]", "routes:", ...routes].join("\n")).routes.length, 1000);
});

t.test("a damaged file is read or refused, and never crashes the reader", async (t) => {
  const whole = `${SAMPLE}nats: [a, 'b:1']\nroutes:\n- a=h:1\n- {uri: b, targets: [h:2]}\n`;
  const piece = fc.constantFrom(
    ..."\n\t :-?[]{},&*!|>'\"%#@=/",
    "",
    "<<: ",
    "~",
    "!!set ",
    "!!omap ",
    "!!binary ",
    "!!pairs ",
    "\\ud800",
  );
  const edits = fc.array(fc.tuple(fc.nat(whole.length), fc.nat(6), piece), { minLength: 1, maxLength: 4 });
  const survives = (list) => {
    try {
      return Boolean(
        read(list.reduce((text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut), whole)),
      );
    } catch (error) {
      return error instanceof UsageError && error.message.split("\n").length === 2;
    }
  };
  t.doesNotThrow(() => fc.assert(fc.property(edits, survives), { seed: 2, numRuns: Number(process.env.RUNS ?? 400) }));
});

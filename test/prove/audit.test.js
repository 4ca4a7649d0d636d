// The real npm asks a registry on loopback. cargo-audit is played by a script, since its database is on the internet.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import t from "tap";
import { check } from "../../prove/audit/check.js";
import { startApp, temporaryDirectory } from "../../testkit/index.js";

const advisory = { id: 1, title: "A hole", severity: "high", url: "none", vulnerable_versions: "*" };

/** `vulnerable` lists the packages that it objects to. With null it refuses. */
async function auditPackages(t, vulnerable) {
  const handler = async (request, response) => {
    if (vulnerable === null) return response.writeHead(403).end();
    if (request.method !== "POST") return response.writeHead(404).end();
    const asked = Object.keys(JSON.parse(gunzipSync(await buffer(request))));
    const known = asked.filter((name) => vulnerable.includes(name));
    response.end(JSON.stringify(Object.fromEntries(known.map((name) => [name, [advisory]]))));
  };
  const { address } = await startApp(t, { handler });
  for (const name of Object.keys(process.env)) if (/^npm_config_|_proxy$/i.test(name)) delete process.env[name];
  const home = temporaryDirectory();
  Object.assign(process.env, {
    npm_config_registry: `http://${address}`,
    npm_config_cache: home,
    npm_config_userconfig: join(home, "user"),
    npm_config_globalconfig: join(home, "global"),
  });
  return (await check.run({ only: ["packages"] })).errors;
}

async function auditCrates(t, script) {
  const { PATH } = process.env;
  t.teardown(() => (process.env.PATH = PATH));
  process.env.PATH = temporaryDirectory();
  if (script) writeFileSync(join(process.env.PATH, "cargo-audit"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return (await check.run({ only: ["crates"] })).errors;
}

t.test("an advisory for a package is an error", async (t) => {
  t.same(await auditPackages(t, ["minimist", "nats"]), ["package-lock.json: nats: A hole (high, none)"]);
});

t.test("a registry that refuses, or that knows of nothing, has audited nothing", async (t) => {
  t.match(await auditPackages(t, null), [/not audited.*403/, /not audited.*403/]);
  t.match(await auditPackages(t, []), [/not audited.*no advisory for minimist/, /not audited/]);
});

const report = (list, known = 1) =>
  `echo '${JSON.stringify({ database: { "advisory-count": known }, vulnerabilities: { list } })}'`;
const finding = { advisory: { id: "RUSTSEC-0", title: "A hole" }, package: { name: "mio" } };

t.test("crates with no advisory pass", async (t) => t.same(await auditCrates(t, report([])), []));

for (const [what, script, error] of [
  ["an advisory for a crate", `${report([finding])}; exit 1`, /Cargo.lock: mio: A hole \(RUSTSEC-0\)/],
  ["a database out of reach", "echo 'error: no database' >&2; exit 1", /not audited.*no database/],
  ["an empty database", report([], 0), /not audited.*database is empty/],
  ["a missing cargo-audit", null, /not audited.*cargo-audit is not installed/],
]) {
  t.test(`${what} is an error`, async (t) => t.match(await auditCrates(t, script), [error, error]));
}

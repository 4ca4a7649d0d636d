import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { parseStartFlags } from "#lib/cli/parser";
import { plainCommand } from "#lib/cli/plain-commands";
import { routeTable } from "#lib/cli/status";
import { VERSION } from "#lib/version";
import { makeCertificate, Program, ROUTER2G, runCommand, temporaryDirectory } from "../../testkit/index.js";
import { callCommand } from "../../testkit/command.js";

const folder = temporaryDirectory();
process.env.ROUTER2G_STATE_DIR = folder;
const wordsOf = (line) => line.split(" ").filter(Boolean);
const run = (line) => callCommand(wordsOf(line));
const runProgram = (line) => runCommand(wordsOf(line), { env: { ROUTER2G_STATE_DIR: folder } });

t.test("help and version", async (t) => {
  t.match(await runProgram("--version"), { code: 0, stdout: `${VERSION}\n` });
  t.match(await run("--help"), { code: 0, stdout: /start[^]+demo[^]+status[^]+routes[^]+register[^]+stop/ });
  t.match(await runProgram("start --port 1 --help"), { code: 0, stdout: /--tls-cert/ });
  t.match(await run("route add -h"), { code: 0, stdout: /route add <uri> <target>/ });
});

t.test("wrong usage gets status 2, the cause and the mend", async (t) => {
  const cases = {
    "": /a command is missing\nGive start, demo/,
    stauts: /Did you mean status\?/,
    "route delete a": /Give route add, route remove, route set or route unset/,
    "route add a.test": /route add needs <uri> <target>/,
    "route add a.test 3000": /"3000" is not a target/,
    "status --jsno": /Did you mean --json\?/,
    "stop now": /a word too many/,
    "register a.test": /--port is missing/,
    "register a.test --port 0": /"0" is not a port/,
    "config cluster --append alternative_processes nginx": /Give --append alternative_processes router2g/,
    "agent --legacy-start a": /--legacy-stop is missing/,
    "agent --legacy-start a --legacy-stop b": /the agent has no bus/,
    "config check absent.yml": /no such file/,
  };
  // A master reads these.
  const starts = {
    "start --status-pasword hunter2":
      /^router2g: "--status-pasword" is not a flag of start\nDid you mean --status-password\?\n$/,
    "--workers none start": /--workers: "none"/,
    "demo --port http": /--port: "http"/,
  };
  t.throws(() => parseStartFlags(["start", "my.yml"], "start"), {
    status: 2,
    message: /Did you mean --config my.yml\?/,
  });
  t.throws(() => parseStartFlags(["start", "--port"], "start"), { status: 2, message: /--port needs a value/ });
  for (const [line, pattern] of Object.entries({ ...cases, ...starts })) {
    const { code, stdout, stderr } = await (line in starts ? runProgram : run)(line);
    t.same([code, stdout, stderr.split("\n").length], [2, "", 3], line);
    t.match(stderr, pattern);
  }
});

t.test("with no router, a command says where it looked", async (t) => {
  for (const line of ["status", "stop"]) t.match(await run(line), { code: 1, stderr: `looked in ${folder}\n` });
});

t.test("config check", async (t) => {
  const [own, other] = [makeCertificate(), makeCertificate()];
  const file = join(folder, "router2g.yml");
  writeFileSync(
    file,
    `router2g: 1\nport: 1\ntls: {cert: ${own.certFile}, key: ${own.keyFile}}\nstatus: {user: me, password: hunter2}\n`,
  );
  const { code, stdout, stderr } = await run(`config check ${file} --json --route a.test=h:1`);
  t.same([code, stderr], [0, ""]);
  t.has(JSON.parse(stdout), { router2g: 1, port: 1, state_dir: folder, routes: [{ uri: "a.test", targets: ["h:1"] }] });
  t.notMatch(stdout, /hunter2/);
  t.match(await run(`config check ${file} --tls-key ${other.keyFile}`), { code: 2, stderr: /does not match/ });
  t.match(await run("config check --port 1"), { code: 0, stdout: /"port": 1,/, stderr: /no file was read/ });
});

t.test("a reader that leaves early is no failure", async (t) => {
  const file = join(folder, "long.json");
  writeFileSync(file, JSON.stringify({ routes: Array.from({ length: 3000 }, (_, n) => `a${n}.test=h:1`) }));
  const script = 'set -o pipefail; "$0" "$1" config check "$2" | head -1';
  const result = await new Program("bash", ["-c", script, process.execPath, ROUTER2G, file]).exited();
  t.has(result, { code: 0, stdout: "{\n", stderr: "" });
});

t.test("the route table's columns", async (t) => {
  const listing = {
    "b.test/long": [{ address: "h:1", source: "bus", ttl: 120 }],
    a: [{ address: "h:2", source: "added", ttl: 0 }],
  };
  t.same(routeTable(listing).split("\n"), [
    "ROUTE        ENDPOINT  SOURCE  TTL",
    "a            h:2       added   -",
    "b.test/long  h:1       bus     120s",
  ]);
  t.match(routeTable({}), /^No routes/);
});

t.test("a command that does without the parser looks for the same router", async (t) => {
  const [first, second] = ["first", "second"].map((name) => join(folder, name));
  const lines = ["status", "routes --json", `stop --state-dir ${first}`, `reload --state-dir a --state-dir=${second}/`];
  for (const line of lines) {
    const { message } = await plainCommand(wordsOf(line), process.env)().catch((error) => error);
    t.match(message, "no router is running");
    t.equal(`router2g: ${message}\n`, (await run(line)).stderr, line);
  }
  const others = ["stop --json", "status now", "status --state-dir", "status --state-dir ~/a", "status -c a", "tail"];
  t.same(
    others.filter((line) => plainCommand(wordsOf(line), {})),
    [],
  );
  t.equal(plainCommand(["status"], { ROUTER2G_CONFIG: "a.yml" }), null);
});

t.test("a copy that is not built says so", async (t) => {
  mkdirSync(join(folder, "bin"));
  copyFileSync(ROUTER2G, join(folder, "bin/router2g"));
  t.throws(() => execFileSync(join(folder, "bin/router2g"), { stdio: "pipe", encoding: "utf8" }), {
    status: 1,
    stderr: /not built\nRun `npm ci/,
  });
});

// Runs every check, even after one has failed. The last line counts tests, and each check that is not a test as one.
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { cargoEnvironment } from "./addon.js";
import { ensureChromium } from "./chromium.js";
import { ensureNatsServer } from "./nats-server.js";
import { filesUnder, ROOT } from "./project.js";
import { runCargoTests, runTap, succeeded, Tally } from "./suites.js";

const NEWER_NODE = 24;
const NEWER_NODE_FOLDER = join(ROOT, ".tools", `node-${NEWER_NODE}`);

const tally = new Tally();
const failures = [];

function run([command, ...args], folder = ".") {
  return succeeded(spawn(command, args, { cwd: join(ROOT, folder), env: cargoEnvironment(), stdio: "inherit" }));
}

async function stage(name, work) {
  console.log(`\n== ${name}`);
  const [failedBefore, startedAt] = [tally.failed, Date.now()];
  await work();
  const ok = tally.failed === failedBefore;
  if (!ok) failures.push(name);
  console.log(`== ${name}: ${ok ? "ok" : "FAILED"} in ${Math.round((Date.now() - startedAt) / 1000)} s`);
  return ok;
}

function check(name, command, folder) {
  return stage(name, async () => {
    const ok = await run(command, folder);
    tally.add(ok, { passed: Number(ok) });
  });
}

function reportFailure(error) {
  console.error(error.message);
  tally.add(false);
}

/** With `CHROMIUM` set, the browser's tests fail where they would have been skipped. */
async function provideChromium() {
  process.env.CHROMIUM = ensureChromium();
  console.log(process.env.CHROMIUM);
}

async function smokeTestOnNewerNode() {
  const node = join(NEWER_NODE_FOLDER, "node_modules/node/bin/node");
  const quietly = ["--no-save", "--no-audit", "--no-fund", "--loglevel=error"];
  if (!existsSync(node)) await run(["npm", "install", "--prefix", NEWER_NODE_FOLDER, ...quietly, `node@${NEWER_NODE}`]);
  if (await run([node, "--version"])) await runTap(tally, ["test/system/smoke.test.js"], node);
  else tally.add(false);
}

await check("packages, tsc and the addon", ["node", "scripts/setup.js", "--require-addon"]);
await check("prettier", ["node_modules/.bin/prettier", "--check", "."]);
await check("eslint", ["node_modules/.bin/eslint", "--max-warnings=0", "."]);
for (const crate of filesUnder(".")
  .filter((file) => file.endsWith("Cargo.toml"))
  .map(dirname)) {
  await check(`cargo fmt in ${crate}`, ["cargo", "fmt", "--check"], crate);
  await check(
    `clippy in ${crate}`,
    ["cargo", "clippy", "--quiet", "--release", "--locked", "--all-targets", "--", "-D", "warnings"],
    crate,
  );
}
await stage("nats-server", () => ensureNatsServer().then(console.log, reportFailure));
await stage("Chromium", () => provideChromium().catch(reportFailure));
await stage("npm test: tap", () => runTap(tally));
await stage("npm test: cargo test", () => runCargoTests(tally));
await stage(`smoke test on Node ${NEWER_NODE}`, smokeTestOnNewerNode);

console.log(failures.length > 0 ? `\nFailed: ${failures.join("; ")}` : "");
tally.finish();

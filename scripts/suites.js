import { statSync } from "node:fs";
import { availableParallelism } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { cargoEnvironment } from "./addon.js";
import { capture, inParallel } from "./jobs.js";
import { filesUnder, ROOT } from "./project.js";

/** A test waits for about half of its time. */
const FILES_AT_ONCE = Math.min(2 * availableParallelism(), 16);
/** These race the router's clock, so they come first, with a core each. */
const TIMED_FILES = /timeouts/;
/** The files of each of these folders share a process, since most take longer to load than to run. */
const SHARING_FOLDER = /^test\/(?:base|config|manual|processes\/master|protocols|registry|routing|scripts)\//;
const QUICK_START = `--require=${join(ROOT, "testkit/quick-start.cjs")}`;
/** It only ends a hang. A build from git, beside three other files, takes over four minutes on two slow cores. */
const FILE_LIMIT_SECONDS = 600;
/** So that tap's own timeout, which names the case, comes first. */
const LIMIT_MARGIN_SECONDS = 10;
/** The release build has compiled the dependencies. Optimising them all again at link time would take half a minute. */
export const CARGO_TEST_PROFILE = ["--release", "--config=profile.release.package.router2g-native.opt-level=0"];

/** Counts the results of test runs. A run that fails without naming a failed test still counts as one failure. */
export class Tally {
  passed = 0;
  failed = 0;
  skipped = 0;

  add(succeeded, { passed = 0, failed = 0, skipped = 0 } = {}) {
    this.passed += passed;
    this.failed += succeeded ? failed : Math.max(failed, 1);
    this.skipped += skipped;
  }

  /** Prints the last line, and sets the exit status. */
  finish() {
    if (this.skipped > 0) console.log(`${this.skipped} skipped`);
    console.log(`${this.passed} passed, ${this.failed} failed`);
    process.exitCode = this.failed > 0 ? 1 : 0;
  }
}

/** Counts assertions, as tap does, from the summary that ends its output. */
export function countTap(output) {
  const summary = output.match(/^# \{ total: .*\}$/gm)?.at(-1) ?? "";
  const count = (name) => Number(new RegExp(`${name}: (\\d+)`).exec(summary)?.[1] ?? 0);
  return { passed: count("pass"), failed: count("fail"), skipped: count("skip") + count("todo") };
}

export function countCargo(output) {
  const counts = { passed: 0, failed: 0, skipped: 0 };
  for (const match of output.matchAll(/^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored/gm)) {
    counts.passed += Number(match[1]);
    counts.failed += Number(match[2]);
    counts.skipped += Number(match[3]);
  }
  return counts;
}

/** Cuts a file's TAP down to its skips or, if it failed, to all but its passes. */
export function digest(output, ok) {
  const isSkip = (line) => /^ *ok .*# (?:SKIP|TODO)/.test(line);
  const isNoise = (line) => /^ *(?:ok |1\.\.|# Subtest|TAP version|$)/.test(line);
  return output.split("\n").filter((line) => isSkip(line) || !(ok || isNoise(line)));
}

/** The test files under a folder, with those first that are likely to take longest, so that none ends the run alone. */
export function testFiles(folder = "test") {
  const rank = (file) => Number(/^test\/(?:system|slow|package|bench)\//.test(file));
  const files = filesUnder(folder);
  // A test file may keep its cases in a folder of the same name.
  const parts = (file) => [file, ...files.filter((part) => part.startsWith(file.replace(".test.js", "/")))];
  const size = (file) => parts(file).reduce((sum, part) => sum + statSync(join(ROOT, part)).size, 0);
  return files
    .filter((file) => file.endsWith(".test.js"))
    .sort((one, other) => rank(other) - rank(one) || size(other) - size(one));
}

/** `npm run prove -- slow` runs these, and CI does not. */
export const isSlowTest = (file) => file.startsWith("test/slow/");

/** Without tap's runner, which compiles its plugins on a new checkout and puts loaders into every file's process. */
export async function runTap(tally, files, node = process.execPath) {
  const env = {
    ...process.env,
    PATH: [dirname(node), process.env.PATH].join(delimiter),
    BENCH_UNOPTIMISED: "1",
    TAP_TIMEOUT: String(FILE_LIMIT_SECONDS),
  };
  const limitMs = (FILE_LIMIT_SECONDS + LIMIT_MARGIN_SECONDS) * 1000;
  const failures = [];
  const nameOf = (file) => SHARING_FOLDER.exec(file)?.[0] ?? file;
  async function runFile(file) {
    const paths = files.includes(file)
      ? [file]
      : ["testkit/together.js", ...files.filter((part) => nameOf(part) === file)];
    // Every process would load these at its start. Only npm needs them, to reach a registry.
    const ownEnv = /^test\/(?:package|slow)\//.test(file) ? env : { ...env, NODE_EXTRA_CA_CERTS: undefined };
    // Linux may share the processor out by session, and then files in one session would starve beside their daemons.
    const run = await capture([node, QUICK_START, ...paths], { env: ownEnv, limitMs, detached: true });
    const counts = countTap(run.output);
    const ok = run.ok && counts.failed === 0 && counts.passed + counts.skipped > 0;
    tally.add(ok, counts);
    if (!ok) failures.push(file);
    const lines = digest(run.output, ok).map((line) => `    ${line}`);
    console.log([`${ok ? "ok" : "not ok"} ${file}: ${counts.passed} passed in ${run.seconds} s`, ...lines].join("\n"));
  }
  const timed = files.filter((file) => TIMED_FILES.test(file));
  const others = [...new Set(files.map(nameOf))].filter((file) => !timed.includes(file));
  await inParallel(timed, availableParallelism(), runFile);
  await inParallel(others, FILES_AT_ONCE, runFile);
  return failures;
}

/** `wrapper` is a command that executes the rest. */
export async function runCargoTests(tally, wrapper = []) {
  const command = [...wrapper, "cargo", "test", ...CARGO_TEST_PROFILE, "--locked", "--quiet", "--no-fail-fast"];
  const run = await capture(command, { cwd: join(ROOT, "native"), env: cargoEnvironment() });
  tally.add(run.ok, countCargo(run.output));
  return run;
}

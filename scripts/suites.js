import { spawn } from "node:child_process";
import { once } from "node:events";
import { delimiter, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { cargoEnvironment } from "./addon.js";
import { ROOT } from "./project.js";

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

export function succeeded(child) {
  return once(child, "close").then(
    ([status]) => status === 0,
    (error) => {
      console.error(error.message);
      return false;
    },
  );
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

/** Cuts TAP down to a line for each file, each skip, and all that a failed file said apart from its passes. */
export async function* digest(lines) {
  let held = [];
  for await (const line of lines) {
    if (/^ok /.test(line)) {
      yield* [...held.filter((one) => /^ +ok .*# (?:SKIP|TODO)/.test(one)), line];
      held = [];
    } else if (!/^ +(?:ok (?!.*# (?:SKIP|TODO))|1\.\.|$)|^$|^TAP version|^# No coverage/.test(line)) {
      // A failed file's own diagnostics follow its result, so it is let out when the next file starts.
      if (/^(?:# Subtest|1\.\.)/.test(line) && held.some((one) => one.startsWith("not ok"))) yield* held.splice(0);
      held.push(line);
    }
  }
  yield* held;
}

/** With no files among `args`, runs those that .taprc names. */
export async function runTap(tally, args = [], node = process.execPath) {
  const env = { ...process.env, PATH: [dirname(node), process.env.PATH].join(delimiter) };
  const command = ["node_modules/.bin/tap", "--reporter=tap", ...args];
  const tap = spawn(node, command, { cwd: ROOT, env, stdio: ["ignore", "pipe", "inherit"] });
  const ok = succeeded(tap);
  let output = "";
  for await (const line of digest(createInterface({ input: tap.stdout }))) {
    console.log(line);
    output += `${line}\n`;
  }
  const counts = countTap(output);
  tally.add((await ok) && counts.passed > 0, counts);
}

export async function runCargoTests(tally) {
  const options = { cwd: join(ROOT, "native"), env: cargoEnvironment(), stdio: ["ignore", "pipe", "inherit"] };
  const cargo = spawn("cargo", ["test", "--release", "--locked", "--quiet", "--no-fail-fast"], options);
  const [ok, output] = await Promise.all([succeeded(cargo), text(cargo.stdout)]);
  process.stdout.write(output);
  tally.add(ok, countCargo(output));
}

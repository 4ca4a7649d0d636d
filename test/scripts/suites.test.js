import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import t from "tap";
import { capture } from "../../scripts/jobs.js";
import { countCargo, countTap, digest, runTap, Tally } from "../../scripts/suites.js";
import { temporaryDirectory } from "../../testkit/files.js";

t.test("results are counted from the runners' own summaries", async (t) => {
  const tap = "    # { total: 1, pass: 1 }\n1..2\n# { total: 9, pass: 5, fail: 2, skip: 1, todo: 1 }\n# time=1ms\n";
  t.same(countTap(tap), { passed: 5, failed: 2, skipped: 2 });
  const cargo =
    "test result: ok. 3 passed; 0 failed; 1 ignored;\ntest result: FAILED. 1 passed; 2 failed; 0 ignored;\n";
  t.same(countCargo(cargo), { passed: 4, failed: 2, skipped: 1 });
});

t.test("passes are left out of the output, and skips and failures are not", async (t) => {
  const skip = "    ok 2 - native # SKIP no addon";
  const passes = ["TAP version 14", "# Subtest: a", "    ok 1 - fine", skip, "    1..2", "ok 1 - a"];
  const failure = ["    not ok 1 - wrong", "      diff: x", "not ok 2 - b"];
  t.same(digest([...passes, "a stray word"].join("\n"), true), [skip]);
  t.same(digest([...passes, ...failure].join("\n"), false), [skip, ...failure]);
});

t.test("a file passes only if it exits well and has a summary with results", async (t) => {
  const directory = temporaryDirectory();
  const scripts = {
    good: 'console.log("# { total: 2, pass: 2 }")',
    failing: 'console.log("not ok 1 - wrong\\n# { total: 1, pass: 0, fail: 1 }")',
    crashing: 'console.log("# { total: 1, pass: 1 }"); console.error("last words"); process.exitCode = 3',
    silent: "",
  };
  const files = Object.keys(scripts).map((name) => join(directory, name));
  for (const file of files) writeFileSync(file, scripts[basename(file)]);
  const printed = t.capture(console, "log");
  const tally = new Tally();
  t.same((await runTap(tally, files)).sort(), files.slice(1).sort());
  t.has(tally, { passed: 3, failed: 3 });
  const output = printed.args().join("\n");
  for (const words of ["not ok 1 - wrong", "last words", "exited with 3"]) t.match(output, words);
});

t.test("a program that is missing or outstays its limit has failed", async (t) => {
  t.match(await capture([join(temporaryDirectory(), "missing")]), { ok: false, output: /ENOENT/ });
  t.match(await capture(["sleep", "60"], { limitMs: 10 }), { ok: false, output: /stopped after 0.01 s/ });
});

t.test("a run that dies before its summary is a failure", async (t) => {
  const tally = new Tally();
  tally.add(false, countTap("ok 1\n"));
  tally.add(true, { passed: 2 });
  t.has(tally, { passed: 2, failed: 1 });
});

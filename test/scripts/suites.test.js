import t from "tap";
import { countCargo, countTap, digest, Tally } from "../../scripts/suites.js";

t.test("results are counted from the runners' own summaries", async (t) => {
  const tap = "    # { total: 1, pass: 1 }\n1..2\n# { total: 9, pass: 5, fail: 2, skip: 1, todo: 1 }\n# time=1ms\n";
  t.same(countTap(tap), { passed: 5, failed: 2, skipped: 2 });
  const cargo =
    "test result: ok. 3 passed; 0 failed; 1 ignored;\ntest result: FAILED. 1 passed; 2 failed; 0 ignored;\n";
  t.same(countCargo(cargo), { passed: 4, failed: 2, skipped: 1 });
});

t.test("passes are left out of the output, and skips and failures are not", async (t) => {
  const passing = [
    "# Subtest: a.js",
    "    ok 1 - fine",
    "    ok 2 - native # SKIP no addon",
    "    1..2",
    "ok 1 - a.js",
  ];
  const failing = ["# Subtest: b.js", "    not ok 1 - wrong", "      diff: x", "not ok 2 - b.js", "  exitCode: 1"];
  const last = ["# Subtest: c.js", "ok 3 - c.js", "1..3"];
  const shown = [];
  for await (const line of digest([...passing, ...failing, ...last])) shown.push(line);
  t.same(shown, [passing[2], passing[4], ...failing, ...last.slice(1)]);
});

t.test("a run that dies before its summary is a failure", async (t) => {
  const tally = new Tally();
  tally.add(false, countTap("ok 1\n"));
  tally.add(true, { passed: 2 });
  t.has(tally, { passed: 2, failed: 1 });
});

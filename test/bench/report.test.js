import t from "tap";
import { figure, renderReport, withSpread } from "../../bench/harness/report.js";
import { summarise } from "../../bench/harness/statistics.js";

t.test("figures have three significant digits, or all their whole ones", async (t) => {
  const values = [0.912, 9.996, 22.84, 99.96, 1741.4, -12.34, NaN, undefined];
  t.strictSame(values.map(figure), ["0.91", "10.0", "22.8", "100", "1,741", "-12.3", "–", "–"]);
});

t.test("the spread is shown when there is more than one round", async (t) => {
  t.equal(withSpread(summarise([24, 22.5, 31])), "24.0 (22.5–31.0)");
  t.equal(withSpread(summarise([5.8])), "5.80");
  t.equal(withSpread(undefined), "–");
});

t.test("a report lists its errors in place of the all-clear", async (t) => {
  const machine = { cpu: "CPU", cores: 2, memoryGiB: 8, kernel: "6.1", node: "20" };
  const render = (errors) => renderReport({ tables: [], versions: ["x 1"], errors }, machine, "2026-01-02T03:04:05Z");
  t.match(render([]), "No reply was wrong or missing.");
  t.match(render(["3 × status 502"]), "- 3 × status 502");
  t.notMatch(render(["3 × status 502"]), "No reply was wrong");
});

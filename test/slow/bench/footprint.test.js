import t from "tap";
import { runTiny } from "../../bench/tiny-run.js";

t.test("footprint measures the keeper, the master and every worker, and times a command", async (t) => {
  const { results } = (await runTiny(t, "footprint")).data;
  t.strictSame(
    results.map(({ processes }) => processes),
    [3, 4],
  );
  for (const result of results) {
    t.ok(["pssMB", "statusMs", "bareMs", "ratio"].every((name) => result[name] > 0));
    t.type(result.cpuPercent, "number");
  }
});

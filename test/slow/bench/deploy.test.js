import t from "tap";
import { runTiny } from "../../bench/tiny-run.js";

t.test("deploy shows an upgrade that closes nothing, and a stop that drops nothing", async (t) => {
  const { results } = (await runTiny(t, "deploy")).data;
  t.strictSame(
    results.map(({ action, closes, processes, finished }) => [action, closes, processes.atEnd, finished]),
    [
      ["upgrade", {}, 0, 40],
      ["stop", { 1001: 40 }, 0, 40],
    ],
  );
  t.strictSame(results[0].visits.failures, {});
});

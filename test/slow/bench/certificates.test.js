import t from "tap";
import { runTiny } from "../../bench/tiny-run.js";

t.test("certificates measures a start, a reload, a renewal and an upgrade", async (t) => {
  const { results } = (await runTiny(t, "certificates", ["--contenders", "portable"])).data;
  t.match(results, [{ transport: "portable", workerMb: Number, idleCpu: Number }]);
  for (const step of ["start", "reload", "renew", "upgrade"]) t.ok(results[0][`${step}Seconds`] > 0, step);
});

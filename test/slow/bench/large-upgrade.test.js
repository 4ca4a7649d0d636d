import t from "tap";
import { runTiny } from "../../bench/tiny-run.js";

t.test("apps come and go through an upgrade, and an event stream keeps the old processes", async (t) => {
  const { errors, newApps, steady, peak, lingering } = (await runTiny(t, "large-upgrade")).data;
  t.strictSame(errors, []);
  t.ok(newApps > 1);
  t.ok(peak > steady.all, "two generations ran");
  t.ok(lingering.master > 0 && lingering.worker > 0);
});

import t from "tap";
import { runTiny } from "./tiny-run.js";

t.test("busy WebSockets pass through upgrades intact, or stay until the deadline", async (t) => {
  const [native, portable] = (await runTiny(t, "upgrades")).data.results;

  t.strictSame(
    native.upgrades.map(({ moved, stayed }) => [moved >= 40, stayed]),
    Array(2).fill([true, 0]),
    "each upgrade moved them all",
  );
  t.strictSame([native.atClient.finished, native.atClient.closes, native.atApp.closes], [40, {}, {}]);
  t.strictSame([native.atClient.blocked, native.atApp.blocked], [2, 2], "both ways were full, plain and TLS");

  t.equal(portable.upgrades[0].moved, 0);
  t.ok(portable.upgrades[0].stayed >= 40);
  t.strictSame([portable.atClient.closes, portable.atApp.closes], [{ 1001: 40 }, { 1001: 40 }]);

  for (const { name, left, atClient } of [native, portable]) {
    t.strictSame([left, atClient.visits.served > 0, atClient.visits.failures], [0, true, {}], name);
  }
});

import t from "tap";
import { TRANSPORTS } from "../../../testkit/transports.js";
import { runTiny } from "../../bench/tiny-run.js";

t.test("a rolling deploy closes every WebSocket with 1012, and fails no request", async (t) => {
  const { name } = TRANSPORTS.find(({ skip }) => !skip);
  const [{ steps, atClient }] = (await runTiny(t, "rolling", ["--contenders", name])).data.results;
  const closedAtApps = steps[0].atApp.closes[1012] + steps[1].atApp.closes[1012];
  t.ok(closedAtApps >= 40, "all were closed");
  t.strictSame(atClient.closes, { 1012: closedAtApps });
  t.strictSame([atClient.finished, atClient.visits.served > 0, atClient.visits.failures], [40, true, {}]);
});

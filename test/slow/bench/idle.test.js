import t from "tap";
import { markTooFast } from "../../../bench/scenarios/idle.js";
import { runTiny } from "../../bench/tiny-run.js";

t.test("idle grows in steps, and accounts for a message on every connection", async (t) => {
  const { data, charts } = await runTiny(t, "idle");
  const steps = [100, 200, 200];
  t.strictSame(
    data.results.map(({ id, messages, unsent }) => [id, messages + unsent]),
    ["native", "direct"].flatMap((id) => steps.map((connections) => [id, connections])),
  );
  t.ok(data.results.every(({ messages }) => messages > 0));
  t.match(data.results[0], { pssMB: Number, rssMB: Number });
  t.equal(data.results.at(-1).pssMB, undefined, "the control has no memory to report");
  t.strictSame(charts[0].categories, [100, 200]);
});

t.test("a rate beyond the generator is skipped, with the reason", async (t) => {
  const points = [10, 0.1].map((every) => ({ connections: 50_000, every }));
  t.strictSame(
    markTooFast(points, 80_000).map(({ skipped }) => skipped),
    [undefined, "it needs 500,000 messages a second; this machine can pace 40,000"],
  );
});

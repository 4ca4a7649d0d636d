import t from "tap";
import { inTurn, ratioToBest, summarise } from "../../bench/harness/statistics.js";

t.test("a summary has the median and the range, and keeps the samples in their order", async (t) => {
  t.strictSame(summarise([100, 9, 20]), { median: 20, min: 9, max: 100, samples: [100, 9, 20] });
  t.equal(summarise([4, 1, 2, 30]).median, 3);
  t.equal(summarise([]), undefined);
});

t.test("the ratio is taken against the best rival that has a result", async (t) => {
  const [ten, twenty, forty] = [10, 20, 40].map((cost) => summarise([cost]));
  t.equal(ratioToBest(ten, [forty, twenty]), 0.5);
  t.equal(ratioToBest(ten, [undefined, forty]), 0.25);
  t.equal(ratioToBest(ten, [undefined]), undefined);
  t.equal(ratioToBest(undefined, [ten]), undefined);
  t.equal(ratioToBest(ten, [summarise([0])]), undefined);
});

t.test("each round starts with the next entrant", async (t) => {
  const orders = [0, 1, 2, 3].map((round) => inTurn(["a", "b", "c"], round).join(""));
  t.strictSame(orders, ["abc", "bca", "cab", "abc"]);
});

import t from "tap";
import { inTurn, pairedRatio, summarise, toAndFro, withConfidence } from "../../bench/harness/statistics.js";

t.test("a summary has the median and the range, and keeps the samples in their order", async (t) => {
  t.strictSame(summarise([100, 9, 20]), { median: 20, min: 9, max: 100, samples: [100, 9, 20] });
  t.equal(summarise([4, 1, 2, 30]).median, 3);
  t.equal(summarise([]), undefined);
});

t.test("a ratio is taken round by round, without the rounds that either side lost", async (t) => {
  t.strictSame(pairedRatio([10, 30, undefined, 8], [20, 60, 5, undefined]).samples, [0.5, 0.5]);
  t.equal(pairedRatio([10], undefined), undefined);
});

t.test("the median's interval has the ranks of the sign test", async (t) => {
  const ranks = (count) => {
    const { low, high } = withConfidence(Array.from({ length: count }, (_, index) => count - index));
    return `${low}-${high}`;
  };
  t.strictSame([5, 6, 14, 28, 100, 2000].map(ranks), [
    "undefined-undefined",
    "1-6",
    "3-12",
    "9-20",
    "40-61",
    "956-1045",
  ]);
});

t.test("neighbours take turns to be first", async (t) => {
  t.strictSame(
    [0, 1, 2].map((round) => toAndFro(["a", "b", "c"], round).join("")),
    ["abc", "cba", "abc"],
  );
});

t.test("each round starts with the next entrant", async (t) => {
  const orders = [0, 1, 2, 3].map((round) => inTurn(["a", "b", "c"], round).join(""));
  t.strictSame(orders, ["abc", "bca", "cab", "abc"]);
});

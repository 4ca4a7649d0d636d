import t from "tap";
import { excessOf, quotasOf, sum } from "#lib/processes/master/draining/excess";

const free = (...counts) => counts.map((open) => ({ open, sticky: 0 }));

t.test("only the excess is closed", async (t) => {
  t.same(excessOf([]), []);
  t.same(excessOf(free(200, 0)), [100, 0]);
  t.same(excessOf(free(4, 3, 3)), [0, 0, 0]);
  t.same(excessOf(free(2, 2, 0)), [0, 1, 0]);
  t.same(excessOf([{ open: 90, sticky: 80 }, ...free(30, 0)]), [10, 10, 0]);
});

t.test(
  "in every small case, the returning clients end as even as can be, and none comes back to its own",
  async (t) => {
    const holdings = [0, 1, 2, 3, 4, 5].flatMap((open) =>
      [0, 2, 5].filter((n) => n <= open).map((sticky) => ({ open, sticky })),
    );
    const cases = holdings.flatMap((a) => holdings.flatMap((b) => holdings.map((c) => [a, b, c])));
    const isWrong = (endpoints) => {
      const closing = excessOf(endpoints);
      const counts = endpoints.map(({ open }, index) => open - closing[index]);
      if (counts.some((count, index) => count < endpoints[index].sticky)) return true;
      for (let left = sum(closing); left > 0; left--) {
        const index = counts.findIndex((count, at) => count === Math.min(...counts) && closing[at] === 0);
        if (index === -1) return true;
        counts[index]++;
      }
      return counts.some((count, index) => count > endpoints[index].sticky && count > Math.min(...counts) + 1);
    };
    t.same(cases.filter(isWrong), []);
  },
);

t.test("workers share the closes by what each could close", async (t) => {
  const holdings = new Map([{ open: 9, sticky: 9 }, ...free(30, 10)].map((holding, pid) => [pid, holding]));
  t.same(quotasOf(21, holdings), { 0: 0, 1: 16, 2: 5 });
});

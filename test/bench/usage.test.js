import t from "tap";
import { parseCpuList } from "../../bench/harness/machine.js";
import { liveGroupOf, microsecondsBetween, sizeIn } from "../../bench/harness/usage.js";

const threads = (times) => new Map(Object.entries(times));

t.test("CPU time sums every thread, and a new one in full", async (t) => {
  t.equal(microsecondsBetween(threads({ a: 1000, b: 5000 }), threads({ a: 4000, b: 5500, c: 2000 })), 5.5);
});

t.test("CPU time is unknown when a thread has ended", async (t) => {
  t.equal(microsecondsBetween(threads({ a: 1000, b: 5000 }), threads({ a: 4000 })), undefined);
});

t.test("a process's group is found behind any name, unless it has ended", async (t) => {
  t.equal(liveGroupOf("71 (a) S 1 (b) R 70 69 68 0"), 69);
  t.equal(liveGroupOf("71 (node) Z 70 69 68 0"), undefined);
  t.equal(liveGroupOf(""), undefined);
});

t.test("a size is read by its whole name, and a missing one is never zero", async (t) => {
  const rollup = "SwapPss:  7 kB\nPss_Anon:  112 kB\nPss:    341 kB\n";
  t.equal(sizeIn(rollup, "Pss"), 341);
  t.ok(Number.isNaN(sizeIn(rollup, "Rss")));
});

t.test("a list of CPUs may mix ranges and single ones", async (t) => {
  t.strictSame(parseCpuList("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
});

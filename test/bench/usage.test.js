import t from "tap";
import { checkRoom, parseCpuList } from "../../bench/harness/machine.js";
import { limitOf, liveGroupOf, microsecondsBetween, sizeIn } from "../../bench/harness/usage.js";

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

t.test("the limit is whoever fills a core", async (t) => {
  const cases = [
    [0.97, 0.5, 0.4],
    [0.6, 0.55, 0.4],
    [NaN, 0.3, 0.65],
    [0.3, 0.2, 0.2],
  ];
  const limits = cases.map(([proxy, load, backend]) => limitOf({ proxy, load, backend }, 2));
  t.strictSame(limits, ["proxy", "load generator", "backend", "none"]);
});

t.test("a run that would not fit is told all that is short", async (t) => {
  const room = { files: 20_000, ports: 28_000, freeMB: 1000 };
  t.doesNotThrow(() => checkRoom({ connections: 50_000, workers: 6, memoryMB: 900 }, room));
  t.throws(
    () => checkRoom({ connections: 50_000, memoryMB: 2000 }, room),
    /100600 open files.*50000 ephemeral.*2000 MB/s,
  );
});

import t from "tap";
import { ratioOf } from "../../../bench/scenarios/latency.js";
import { runTiny } from "../../bench/tiny-run.js";

t.test("latency runs every case", async (t) => {
  const { cases } = (await runTiny(t, "latency")).data;
  t.strictSame(
    cases.map(({ name, absent }) => [name, ...absent]),
    [["start"], ["upgrade"], ["http"], ["ws"], ["churn", "direct"], ["slow"]],
  );
  for (const { name, results } of cases) {
    const isSound = ({ operations, latency }) => operations > 0 && latency.p50 > 0 && latency.p50 <= latency.p999;
    t.ok(results.flatMap(({ samples }) => samples).every(isSound), name);
  }
  t.ok(cases[4].results[0].samples[0].changesASecond > 0);
  t.ok(
    cases[5].results.every(({ samples }) => samples[0].latency.p50 >= 50_000),
    "the slow backend never answers early",
  );
});

t.test("the ratio is taken round by round, against one rival that made no errors", async (t) => {
  const result = (id, p99s, failed = 0) => ({ id, failed, samples: p99s.map((p99) => ({ latency: { p99 } })) });
  const [native, nginx] = [result("native", [2, 4, 6]), result("nginx", [1, 8, 8])];
  t.hasStrict(ratioOf([native, nginx, result("haproxy", [4, 4, 3])]), { rival: "haproxy", samples: [0.5, 1, 2] });
  t.hasStrict(ratioOf([native, nginx, result("haproxy", [4, 4, 3], 1)]), { rival: "nginx", median: 0.75 });
  t.equal(ratioOf([native, result("direct", [1, 1, 1])]), undefined);
});

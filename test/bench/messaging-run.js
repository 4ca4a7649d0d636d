import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BENCH } from "../../bench/harness/tools.js";
import { isAlive, Program, temporaryDirectory } from "../support/index.js";

/** Runs fanout or pubsub at its tiny size, asserts what must hold of both, and returns the results. */
export async function runTiny(t, scenario) {
  const folder = temporaryDirectory();
  const bench = new Program(process.execPath, [join(BENCH, "run.js"), scenario, "--tiny", "--out", folder]);
  t.teardown(() => bench.close());
  const started = new Set();
  // Each line of progress comes while the apps and the proxy run.
  bench.child.stderr.on("data", () => childrenOf(bench.pid).forEach((pid) => started.add(pid)));
  const { code, stderr } = await bench.exited({ patience: 170_000 });
  t.equal(code, 0, "it succeeds", { stderr });
  t.ok(started.size > 0);
  t.strictSame([...started].filter(isAlive), [], "nothing is left running");

  const { errors, data } = JSON.parse(readFileSync(join(folder, `${scenario}.json`), "utf8"));
  t.strictSame(errors, []);
  for (const { contender, series, phase, delivered, p50, p99, cost, memory } of data.results) {
    const hasUsage = contender === "direct" ? cost === undefined : cost > 0 && memory > 0;
    t.ok(delivered > 0 && p50 > 0 && p99 >= p50 && hasUsage, `${contender}, ${series}, ${phase}`);
  }
  return data.results;
}

function childrenOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/task/${pid}/children`, "latin1").split(" ").filter(Boolean);
  } catch {
    return [];
  }
}

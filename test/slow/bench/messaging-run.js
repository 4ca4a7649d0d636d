import { runTiny } from "../../bench/tiny-run.js";

/** Runs fanout or pubsub at its tiny size, asserts what must hold of both, and returns the results. */
export async function runMessaging(t, scenario) {
  const { results } = (await runTiny(t, scenario)).data;
  for (const { contender, series, phase, delivered, p50, p99, cost, memory } of results) {
    const hasUsage = contender === "direct" ? cost === undefined : cost > 0 && memory > 0;
    t.ok(delivered > 0 && p50 > 0 && p99 >= p50 && hasUsage, `${contender}, ${series}, ${phase}`);
  }
  return results;
}

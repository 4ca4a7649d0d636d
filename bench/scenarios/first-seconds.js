// Latency in a proxy's first seconds: after a start, and for router2g after an upgrade.
import { command } from "../contenders/router2g.js";
import { inTurn } from "../harness/statistics.js";
import { ROWS } from "../rows.js";
import { withShares } from "./shares.js";

const UPGRADABLE = ["native", "portable", "baseline"];
/** Each takes seconds for every proxy. */
const MOST_ROUNDS = 5;

/**
 * Each sample is of a new proxy. A peer has no compiler to wait for, so its start stands for its upgrade.
 * @param {import("../harness/testbed.js").Testbed} testbed
 * @param {string[]} ids
 * @param {"start" | "upgrade"} name
 * @param {number} rate
 * @param {{rounds: number, firstSeconds: number}} size
 */
export async function runFirstSeconds(testbed, ids, name, rate, { rounds, firstSeconds }) {
  const results = ids.map((id) => ({ id, samples: [], errors: [], failed: 0 }));
  for (let round = 0; round < Math.min(rounds, MOST_ROUNDS); round++) {
    for (const result of inTurn(results, round)) {
      const proxy = await testbed.startProxy(result.id);
      const load = testbed.startLoad(proxy, ROWS.http.plan);
      if (name === "upgrade" && UPGRADABLE.includes(result.id)) {
        await load.run("once");
        await command(proxy, "upgrade");
      }
      const work = () => load.run(`paced ${rate} ${firstSeconds}`);
      // The old processes end meanwhile, and their CPU time with them.
      const measured = name === "upgrade" ? { pids: () => [] } : proxy;
      const { result: sample, ...use } = await withShares(testbed, measured, [load], work);
      result.samples.push({ ...sample, ...use });
      result.errors.push(...load.describeErrors(`${name}, ${proxy.name}`));
      result.failed += load.failed;
      await proxy.stop();
    }
  }
  return results;
}

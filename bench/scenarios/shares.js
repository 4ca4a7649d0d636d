import { limitOf, microsecondsBetween, threadTimes } from "../harness/usage.js";

/**
 * CPU time over elapsed time: 1 is a whole core. A share is absent if there was no process, or a thread ended.
 * @typedef {{proxy?: number, load?: number, backend?: number}} Shares
 */

/**
 * @template T
 * @param {import("../harness/testbed.js").Testbed} testbed
 * @param {import("../harness/testbed.js").Proxy} proxy
 * @param {import("../harness/load.js").Load[]} loads
 * @param {() => Promise<T>} work
 * @returns {Promise<{result: T, shares: Shares, limit: string}>} what each party used while `work` ran
 */
export async function withShares(testbed, proxy, loads, work) {
  const parties = { proxy: proxy.pids(), load: loads.flatMap((load) => load.pids()), backend: testbed.backendPids() };
  const before = Object.entries(parties).map(([party, pids]) => ({ party, pids, times: threadTimes(pids) }));
  const began = performance.now();
  const result = await work();
  const elapsed = (performance.now() - began) * 1000;
  const shares = {};
  for (const { party, pids, times } of before) {
    const used = pids.length > 0 ? microsecondsBetween(times, threadTimes(pids)) : undefined;
    if (used !== undefined) shares[party] = used / elapsed;
  }
  return { result, shares, limit: limitOf(shares) };
}

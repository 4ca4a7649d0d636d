import { setTimeout as delay } from "node:timers/promises";
import { memoryOf, peakRss, resetPeakRss, threadTimes } from "../../bench/harness/usage.js";

const LOOK_MS = 100;
/** A router that only ticks uses well under this between two looks. */
const QUIET_CPU_MS = 4;
const MOST_LOOKS = 30;

/** What a daemon's master and workers use, by the kernel's count. */
export class Meter {
  /** @param {number[]} pids */
  constructor(pids) {
    this.pids = pids;
  }

  /**
   * @param {import("../../testkit/daemon.js").Daemon} daemon
   * @returns {Promise<Meter>}
   */
  static async of(daemon) {
    const { master, workers } = await daemon.status();
    return new Meter([master, ...workers].map(({ pid }) => pid));
  }

  /** @returns {number} milliseconds, over all threads */
  get cpu() {
    return [...threadTimes(this.pids).values()].reduce((sum, time) => sum + time, 0) / 1e6;
  }

  /** Waits for work that no answer announces, such as dropping the rest of a refused request. */
  async untilQuiet() {
    for (let looks = 0; looks < MOST_LOOKS; looks++) {
      const before = this.cpu;
      await delay(LOOK_MS);
      if (this.cpu - before < QUIET_CPU_MS) return;
    }
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   * @returns {Promise<{result: T, wall: number, cpu: number, memory: number}>} in milliseconds; `memory` is how many KiB
   * the peak stood above the start
   */
  async measure(work) {
    this.pids.forEach(resetPeakRss);
    const [{ rss }, cpu, began] = [memoryOf(this.pids), this.cpu, performance.now()];
    const result = await work();
    const wall = performance.now() - began;
    await this.untilQuiet();
    const peak = this.pids.reduce((sum, pid) => sum + peakRss(pid), 0);
    return { result, wall, cpu: this.cpu - cpu, memory: Math.max(peak - rss, 0) };
  }
}

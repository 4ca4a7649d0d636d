import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";

/** The cores that this process may run on, or fewer if its control group's quota pays for fewer. */
export function usableCores(root = "/"): number {
  return Math.max(1, Math.min(availableParallelism(), ...quotas(root).map(Math.ceil)));
}

/** In cores. Node 20 does not look at these. */
function quotas(root: string): number[] {
  const read = (...path: string[]): string => {
    try {
      return readFileSync(join(root, ...path), "utf8");
    } catch {
      return "";
    }
  };
  const version1 = ["quota", "period"].map((name) => read(`sys/fs/cgroup/cpu/cpu.cfs_${name}_us`));
  const limits = [version1];
  for (let group = /^0::(\/.*)$/m.exec(read("proc/self/cgroup"))?.[1] ?? "/"; ; group = dirname(group)) {
    limits.push(read("sys/fs/cgroup", group, "cpu.max").split(" "));
    if (group === "/") break;
  }
  return limits.map(([quota, period]) => Number(quota) / Number(period)).filter((cores) => cores > 0);
}

import { readFileSync } from "node:fs";

interface ProcessReport {
  userLimits?: { open_files?: { soft?: number | string } };
}

/** How many descriptors this process may have open. */
export function fileLimit(): number {
  try {
    return Number(/^Max open files +(\d+)/m.exec(readFileSync("/proc/self/limits", "latin1"))?.[1]) || Infinity;
  } catch {
    return Number((process.report.getReport() as ProcessReport).userLimits?.open_files?.soft) || Infinity;
  }
}

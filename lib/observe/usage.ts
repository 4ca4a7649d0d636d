import { readFileSync } from "node:fs";

export interface Usage {
  /** Resident, in KB. */
  memory: number;
  /** 1 is one core kept busy. */
  cores: number;
}

/** Linux gives CPU time in hundredths of a second, whatever its own timer. */
const MS_A_TICK = 10;
/** Over less than this, those hundredths are too coarse. */
const SHORTEST_SPAN_MS = 1000;

/** What some processes use together. CPU is the mean since it was last asked for. */
export class UsageWatch {
  private since = performance.now();
  private spent: Map<number, number>;
  private cores: number | null = null;

  constructor(private readonly pids: () => number[]) {
    this.spent = new Map(pids().map((pid) => [pid, readProcess(pid).cpuMs]));
  }

  read(): Usage {
    const now = performance.now();
    const readings = this.pids().map((pid) => ({ pid, ...readProcess(pid) }));
    const memory = readings.reduce((sum, one) => sum + one.memory, 0);
    const spent = readings.reduce((sum, { pid, cpuMs }) => sum + Math.max(cpuMs - (this.spent.get(pid) ?? 0), 0), 0);
    const cores = spent / Math.max(now - this.since, SHORTEST_SPAN_MS);
    if (now - this.since >= SHORTEST_SPAN_MS) {
      this.since = now;
      this.spent = new Map(readings.map(({ pid, cpuMs }) => [pid, cpuMs]));
      this.cores = cores;
    }
    return { memory, cores: this.cores ?? cores };
  }
}

/** This process's, in bytes. Linux tells it through a file, so it is null when there is no descriptor to spare. */
export function residentMemory(): number | null {
  try {
    return process.memoryUsage.rss();
  } catch {
    return null;
  }
}

function readProcess(pid: number): { memory: number; cpuMs: number } {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    // The fields are counted from the end of the program's name, which may hold spaces.
    const [user, system] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(12, 14);
    const memory = /^VmRSS:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "latin1"))?.[1] ?? 0;
    return { memory: Number(memory), cpuMs: (Number(user) + Number(system)) * MS_A_TICK };
  } catch {
    // It has gone, or there is no /proc, and then a process knows only of itself.
    if (pid !== process.pid) return { memory: 0, cpuMs: 0 };
    const { user, system } = process.cpuUsage();
    return { memory: Math.round(process.memoryUsage.rss() / 1024), cpuMs: (user + system) / 1000 };
  }
}

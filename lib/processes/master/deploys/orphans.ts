import type { MasterParts } from "../parts.js";

/** A retiring worker keeps an idle connection this long, and routes its next request by the table that it had. */
const IDLE_CONNECTION_MS = 10_000;

/** The workers of a master that died. They report to nobody, so a deploy can only wait for them to exit. */
export class Orphans {
  private readonly reporting = new Set<number>();
  private readonly since = performance.now();

  constructor(private readonly parts: MasterParts) {
    const { masterState, workers } = parts;
    workers.reportListeners.push((pid, report) => {
      if (!report) return void this.reporting.delete(pid);
      if (this.reporting.has(pid)) return;
      this.reporting.add(pid);
      if (masterState.workerPids?.includes(pid)) return;
      masterState.workerPids = [...(masterState.workerPids ?? []).filter(isAlive), pid];
      void parts.saveState();
    });
  }

  get areAny(): boolean {
    return (this.parts.masterState.workerPids ?? []).some((pid) => !this.reporting.has(pid) && isAlive(pid));
  }

  /** One that holds a WebSocket which cannot move may stay for an hour. */
  get areOverdue(): boolean {
    return performance.now() - this.since > IDLE_CONNECTION_MS + this.parts.settings().drainTimeout;
  }
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

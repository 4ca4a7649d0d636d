import { type Figures, type LimitUsage, type Scope, SCOPES } from "../../../proxy/limits/usage.js";
import type { MasterTask, MasterParts } from "../parts.js";
import { Loads } from "./sharing.js";

/** Tells each worker what the others have used of the limits. */
export class SharedLimits implements MasterTask {
  private readonly open = { client: new Loads<number>(), route: new Loads<number>() };

  constructor(private readonly parts: MasterParts) {}

  start(): void {
    const { workers } = this.parts;
    workers.onLimitUsage = (pid, { scope, open, spent }) =>
      this.relay(pid, scope, this.open[scope].update(pid, open), spent);
    workers.reportListeners.push((pid, report) => {
      if (report === null) for (const scope of SCOPES) this.relay(pid, scope, this.open[scope].forget(pid), []);
    });
    // A new worker has used nothing yet, so it is sent the totals of all workers.
    workers.initialMessages.push(() => SCOPES.map((scope) => this.news(NaN, scope, undefined, [])));
  }

  /** Nothing to stop: a replaced master's workers share limits until they exit. */
  stop(): void {}

  private relay(from: number, scope: Scope, changed: string[], spent: Figures): void {
    if (changed.length + spent.length === 0) return;
    this.parts.workers.tellOthers(from, (pid) => this.news(pid, scope, changed, spent));
  }

  private news(to: number, scope: Scope, keys: string[] | undefined, spent: Figures): LimitUsage {
    return { type: "limit-usage", scope, open: this.open[scope].elsewhere(to, keys), spent };
  }
}

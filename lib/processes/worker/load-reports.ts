import type { Wait } from "../../proxy/proxy.js";
import type { BackendLoads } from "../ipc/worker-messages.js";
import type { Backend } from "../../routing/backend.js";
import type { RouteTable } from "../../routing/route-table.js";
import { clock } from "../../base/clock.js";

/**
 * For limits, workers report only waits that have lasted this long, and report at once when one ends. Otherwise a
 * request could be refused because of another that has already finished.
 */
const LONG_MS = 50;
/** Prefix of an address in a report, which marks a count of such long waits. */
const LONG = "long ";

/** Tracks which backends' loads have changed since the last report. */
export class LoadReports {
  /** A backend is added when it is picked, and stays until it has been reported idle. */
  readonly backends = new Set<Backend>();
  /** Those that count towards a limit, and whether each has been told of. */
  private readonly waits = new Map<Wait, boolean>();
  private reported = new Map<string, number>();
  private isReportDue = false;

  constructor(private readonly report: () => void) {}

  begin(wait: Wait): void {
    this.waits.set(wait, false);
  }

  end(wait: Wait): void {
    const wasTold = this.waits.get(wait);
    this.waits.delete(wait);
    if (!wasTold || this.isReportDue) return;
    this.isReportDue = true;
    process.nextTick(this.report);
  }

  changes(): BackendLoads {
    const { reported } = this;
    const loads = (this.reported = this.count());
    this.isReportDue = false;
    return [...new Set([...reported.keys(), ...loads.keys()])]
      .filter((key) => loads.get(key) !== reported.get(key))
      .map((key) => [key, loads.get(key) ?? 0]);
  }

  private count(): Map<string, number> {
    const loads = new Map<string, number>();
    for (const backend of this.backends) {
      if (backend.waiting > 0) loads.set(backend.address, backend.waiting);
      else this.backends.delete(backend);
    }
    for (const wait of this.waits.keys()) {
      if (clock.now - wait.startedAt < LONG_MS) continue;
      const key = LONG + wait.endpoint.backend.address;
      this.waits.set(wait, true);
      loads.set(key, (loads.get(key) ?? 0) + 1);
    }
    return loads;
  }
}

/** Takes in the sums of the other workers' reports. */
export function applyLoads(table: RouteTable, elsewhere: BackendLoads): void {
  for (const [key, count] of elsewhere) {
    const isLong = key.startsWith(LONG);
    const backend = table.backendAt(isLong ? key.slice(LONG.length) : key);
    if (backend) backend[isLong ? "waitingLongElsewhere" : "waitingElsewhere"] = count;
  }
}

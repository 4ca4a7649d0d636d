import type { Settings } from "../config/router-settings.js";
import type { Listeners } from "../ipc/control-messages.js";
import type { Counts } from "../observe/tally.js";
import type { Registry } from "../registry/registry.js";
import type { Bus } from "./bus.js";
import type { Log } from "./log.js";

export interface MonitoringHost {
  settings(): Settings;
  listeners: Listeners;
  registry: Registry;
  bus: Bus | null;
  log: Log;
  /** Of all the router's processes. */
  pids(): number[];
  /** Settles once the workers have reported all that they had counted. */
  sync(): Promise<void>;
}

/** What the platform's monitors are told: `/varz`, and its relatives on the bus. */
export class Monitoring {
  private requests = 0;

  constructor(private readonly host: MonitoringHost) {}

  /** Called when the router is ready. */
  start(): void {}

  add(_pid: number, counts: Counts): void {
    this.requests += counts.requests;
  }

  async varz(): Promise<object> {
    await this.host.sync();
    return { requests: this.requests };
  }
}

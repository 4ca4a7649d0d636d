import type { Settings } from "../../config/router-settings.js";
import type { Bus } from "../../registry/bus/bus.js";
import type { TrafficMetrics } from "../../processes/master/monitoring/traffic-metrics.js";
import type { Workers } from "../../processes/master/workers/workers.js";
import type { Log } from "../../base/log.js";
import type { Health } from "../status-server.js";
import type { Registry } from "../../registry/registry.js";

/** The parts of the master that the dashboard reads. */
export interface DashboardSource {
  settings(): Settings;
  health(): Health;
  log: Log;
  registry: Registry;
  isDrained(route: string, address: string): boolean;
  webSocketsAt(route: string, address: string): number;
  bus: Bus | null;
  workers: Workers;
  oldWorkers(): number;
  traffic: TrafficMetrics;
}

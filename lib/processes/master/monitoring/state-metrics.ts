// The part of `/metrics` that describes the router's state. Traffic is in `traffic-metrics.ts`.
import type { Validity } from "../../../certificates/dates.js";
import type { Settings } from "../../../config/router-settings.js";
import { counter, type MetricFamily, gauge, type Sample } from "../../../observe/exposition.js";
import { VERSION } from "../../../version.js";
import type { Bus } from "../../../registry/bus/bus.js";
import type { TableSize } from "./table-size.js";
import type { WorkerProcess } from "../workers/worker-process.js";
import type { Workers } from "../workers/workers.js";

/** Those that end first are kept. */
const MOST_CERTIFICATE_FILES = 1000;

export interface RouterState {
  isHealthy: boolean;
  workers: Pick<Workers, "serving" | "deaths">;
  oldWorkers: number;
  certificates: Validity[];
  /** In milliseconds since 1970. */
  countedSince: number;
}

export function stateFamilies(
  state: RouterState,
  settings: Settings,
  table: TableSize,
  bus: Bus | null,
): MetricFamily[] {
  return [
    gauge("build_info", "The release and the transport.", [[{ version: VERSION, transport: settings.transport }, 1]]),
    gauge("master_start_time_seconds", "When the counters began, since 1970.", state.countedSince / 1000),
    gauge("healthy", "1 if /health answers 200.", Number(state.isHealthy)),
    gauge("routes", "Routes in the table.", table.routes),
    gauge("endpoints", "Pairs of a route and an endpoint in the table.", table.pairs),
    gauge("certificate_expiry_timestamp_seconds", "When a certificate ends, since 1970.", expiries(state.certificates)),
    ...(bus ? busFamilies(bus) : []),
    gauge("workers_configured", "Workers that there should be.", settings.workers),
    gauge("old_workers", "Workers that an upgrade has replaced, and that still hold connections.", state.oldWorkers),
    ...workerFamilies(state.workers),
  ];
}

/** One file may serve several settings, and so come twice. */
function expiries(certificates: Validity[]): Sample[] {
  const ends = new Map<string, number>();
  for (const { file, to } of certificates) ends.set(file, Math.min(to, ends.get(file) ?? Infinity));
  const first = [...ends].sort((one, other) => one[1] - other[1]).slice(0, MOST_CERTIFICATE_FILES);
  return first.map(([file, to]) => [{ file }, to / 1000]);
}

function busFamilies({ state, connects, badMessages }: Bus): MetricFamily[] {
  return [
    gauge("bus_connected", "1 if the bus is connected.", Number(state === "connected")),
    counter("bus_connects_total", "Connections made to the bus, the first among them.", connects),
    counter("bus_bad_messages_total", "Messages on the bus that were dropped as bad.", badMessages),
  ];
}

function workerFamilies({ serving, deaths }: RouterState["workers"]): MetricFamily[] {
  const each = (read: (worker: WorkerProcess) => number | null): Sample[] =>
    serving.flatMap((worker): Sample[] => {
      const value = read(worker);
      return value === null ? [] : [[{ worker: String(worker.number) }, value]];
    });
  return [
    gauge("workers_responsive", "Workers that serve and report.", serving.filter(({ silent }) => !silent).length),
    counter("worker_deaths_total", "Workers that died or could not be started.", deaths),
    gauge(
      "worker_connections",
      "A worker's client connections, tunnels among them.",
      each(({ connections }) => connections),
    ),
    gauge(
      "worker_full",
      "1 if a worker is near its file limit, and so does not accept.",
      each(({ full }) => Number(full)),
    ),
    gauge(
      "worker_resident_memory_bytes",
      "A worker's resident memory.",
      each(({ stats }) => stats && stats.memory),
    ),
    gauge(
      "worker_loop_delay_seconds",
      "The longest that a worker's 100 ms timer was late, in the last 30 to 60 s.",
      each(({ stats }) => stats && stats.loopDelay / 1000),
    ),
  ];
}

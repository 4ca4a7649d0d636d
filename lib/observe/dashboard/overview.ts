// The sections that are the same for every viewer.
import { hostname } from "node:os";
import { parseBusUrl } from "../../registry/bus/options.js";
import { LOG_COUNTS } from "../../base/log.js";
import { type Occurrence, OCCURRENCES } from "../occurrences.js";
import { VERSION } from "../../version.js";
import type { Counter, Summary, WorkerRow } from "./protocol.js";
import type { DashboardSource } from "./source.js";

type Row = [label: string, value: number | undefined, unit?: Counter["unit"]];

const HOST = hostname();

export function summaryOf(source: DashboardSource): Summary {
  const { transport, workers, nats } = source.settings();
  return {
    host: HOST,
    version: VERSION,
    transport,
    health: source.health(),
    startedAt: Math.round(performance.timeOrigin),
    workersWanted: workers,
    // A URL may hold a password.
    bus: { state: source.bus?.state ?? "none", servers: nats.map((url) => parseBusUrl(url).host) },
  };
}

export function workersOf({ workers }: DashboardSource): WorkerRow[] {
  const rows = workers.serving.map(({ number, pid, silent, full, connections, tunnels, stats }): WorkerRow => {
    const state = silent ? "silent" : full ? "full" : "serving";
    const [memory, loopDelay] = [stats?.memory ?? null, stats?.loopDelay ?? null];
    return { number, pid, state, connections, tunnels, memory, loopDelay };
  });
  return rows.sort((a, b) => a.number - b.number);
}

/** A line here is a row on the page. One whose value is undefined is left out. */
export function countersOf(source: DashboardSource): Counter[] {
  const { traffic, workers, bus } = source;
  const { sums } = traffic;
  const rows: Row[] = [
    ["Requests", sums.requests],
    ["Failures", sums.failures],
    ["Retries", sums.retries],
    ["From clients", sums.bytesIn, "bytes"],
    ["To clients", sums.bytesOut, "bytes"],
    ["WebSockets closed", sums.closes],
    ["TLS handshakes", traffic.handshakesThat("completed")],
    ["Failed handshakes", traffic.handshakesThat("failed")],
    ["Worker deaths", workers.deaths],
    ["Old workers still running", source.oldWorkers() || undefined],
    ["Warnings logged", LOG_COUNTS.warn ?? 0],
    ["Bus connections", bus?.connects],
    ["Bad bus messages", bus?.badMessages],
    ...Object.entries(OCCURRENCES).map(([what, label]): Row => [label, traffic.occurrences.counts[what as Occurrence]]),
  ];
  return rows.flatMap(([label, value, unit]) => (value === undefined ? [] : { label, value, unit }));
}

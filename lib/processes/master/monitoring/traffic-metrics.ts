import { FAILURES, type Outcome } from "../../../proxy/failures.js";
import { unpackBound, Span } from "../../../observe/bounds.js";
import {
  counter,
  Durations,
  type MetricFamily,
  gauge,
  histogram,
  type Labels,
  type Sample,
} from "../../../observe/exposition.js";
import { statusLabel } from "../../../observe/labels.js";
import { type Occurrence, type OccurrenceCounts, OCCURRENCES, Occurrences } from "../../../observe/occurrences.js";
import { MIN_FAILING_STATUS } from "../../../observe/request-event.js";
import { Column, type Counts, HANDSHAKE_RESULTS, type HandshakeResult, NONE } from "../../../observe/counters.js";
import type { TunnelCounts } from "../../../observe/tunnel-counters.js";
import { addTo, type Breakdown, type BREAKDOWNS, type RouteSeries, sumOf } from "./route-series.js";
import { type SavedSeries, SeriesTable } from "./series-table.js";

const SUMS = ["requests", "failures", "retries", "bytesIn", "bytesOut", "closes"] as const;
type TrafficSums = Record<(typeof SUMS)[number], number>;

/** Passed to the next master in an upgrade, so its field names must not change. */
export interface SavedTraffic extends SavedSeries {
  router: Durations;
  handshakes: number[];
  occurrences: OccurrenceCounts;
  /** A master of an earlier release may not send it. It is then summed from `series`. */
  sums?: TrafficSums;
}

/** What workers have reported to this master, as `/metrics` shows it. */
export class TrafficMetrics {
  readonly occurrences = new Occurrences();
  /** Totals over all routes, including those whose series were dropped. An app's own 5xx counts as a failure here. */
  readonly sums: TrafficSums = { requests: 0, failures: 0, retries: 0, bytesIn: 0, bytesOut: 0, closes: 0 };
  private readonly series: SeriesTable;
  private readonly router = new Durations();
  private readonly handshakes = HANDSHAKE_RESULTS.map(() => 0);
  /** Open WebSockets by worker, then by route. They end with their worker. */
  private readonly open = new Map<number, Breakdown>();

  constructor(maxRoutes: () => number, isRegistered: (route: string) => boolean) {
    this.series = new SeriesTable(maxRoutes, (route) => isRegistered(route) || this.openWebSockets(route) > 0);
  }

  add(pid: number, { routes, causes, rows, tunnels, handshakes, occurrences }: Counts): void {
    this.occurrences.addAll(occurrences);
    for (const counts of tunnels) this.setOpen(pid, counts);
    this.series.admit([...routes, ...tunnels.map(({ route }) => route)]);
    const touched = routes.map((route) => this.series.countedUnder(route));
    const { sums } = this;
    for (let at = 0; at < rows.length; at += Column.Width) {
      const route = rows[at + Column.Route];
      const series = route === NONE ? this.series.unrouted : touched[route];
      const requests = rows[at + Column.Requests];
      const cause = causes[rows[at + Column.Cause]];
      const buckets = rows[at + Column.Bounds];
      sums.requests += requests;
      if (cause in FAILURES || rows[at + Column.Status] >= MIN_FAILING_STATUS) sums.failures += requests;
      sums.retries += rows[at + Column.Retries];
      sums.bytesIn += rows[at + Column.BytesIn];
      sums.bytesOut += rows[at + Column.BytesOut];
      addTo(series.statuses, statusLabel(rows[at + Column.Status]), requests);
      if (cause in FAILURES) addTo(series.failures, cause, requests);
      series.retries += rows[at + Column.Retries];
      series.bytesIn += rows[at + Column.BytesIn];
      series.bytesOut += rows[at + Column.BytesOut];
      series.request.add(unpackBound(buckets, Span.Request), requests, rows[at + Column.Milliseconds]);
      if (rows[at + Column.Endpoint] === NONE) continue;
      series.backend.add(unpackBound(buckets, Span.Backend), requests, rows[at + Column.BackendMilliseconds]);
      this.router.add(unpackBound(buckets, Span.Router), requests, rows[at + Column.RouterMilliseconds]);
    }
    for (const counts of tunnels) this.addTunnels(counts);
    handshakes.forEach((count, result) => (this.handshakes[result] += count));
  }

  forgetWorker(pid: number): void {
    this.open.delete(pid);
  }

  save(): SavedTraffic {
    const { router, handshakes, occurrences, sums } = this;
    return { ...this.series.save(), router, handshakes, occurrences: occurrences.counts, sums };
  }

  /** Adds to what has been counted here. The saved objects have lost their methods. */
  restore(saved: SavedTraffic): void {
    this.series.restore(saved);
    for (const sums of saved.sums ? [saved.sums] : saved.series.map(sumsOf)) {
      for (const name of SUMS) this.sums[name] += sums[name];
    }
    this.router.addAll(saved.router);
    saved.handshakes.forEach((count, result) => (this.handshakes[result] += count));
    this.occurrences.addAll(saved.occurrences);
  }

  handshakesThat(result: HandshakeResult): number {
    return this.handshakes[HANDSHAKE_RESULTS.indexOf(result)];
  }

  /** Of one route, whether or not it has series of its own, or of all. */
  openWebSockets(route?: string): number {
    let sum = 0;
    for (const open of this.open.values()) sum += route === undefined ? sumOf(open) : (open.get(route) ?? 0);
    return sum;
  }

  /** Call it only for a scrape: it marks the current counts as scraped. */
  families(): MetricFamily[] {
    const open = this.openByLabel();
    const routed = this.series.scrape();
    const all = [this.series.unrouted, ...routed];
    return [
      counter("requests_total", "Requests that ended or became tunnels.", split(all, "statuses", "status")),
      counter("failures_total", "Requests that failed, by the access log's cause.", split(all, "failures", "cause")),
      counter(
        "retries_total",
        "Tries after a request's first.",
        routed.map(({ labels, retries }) => [labels, retries]),
      ),
      counter(
        "body_bytes_total",
        "Bytes of bodies and of tunnels, from clients (in) and to them (out).",
        all.flatMap(({ labels, bytesIn, bytesOut }) => bothWays(labels, bytesIn, bytesOut)),
      ),
      histogram(
        "request_duration_seconds",
        "From a request's first byte to its end.",
        all.map(({ labels, request }) => [labels, request]),
      ),
      histogram(
        "backend_duration_seconds",
        "From the first try at a backend to the response's head, or to the failure.",
        routed.map(({ labels, backend }) => [labels, backend]),
      ),
      histogram("router_duration_seconds", "From a request's first byte to the first try at a backend.", [
        [{}, this.router],
      ]),
      gauge(
        "websockets_open",
        "WebSockets that are open.",
        routed.map(({ labels }) => [labels, open.get(labels.route) ?? 0]),
      ),
      counter(
        "websocket_frames_total",
        "Frames of WebSockets, from clients (in) and to them (out).",
        routed.flatMap(({ labels, framesIn, framesOut }) => bothWays(labels, framesIn, framesOut)),
      ),
      counter("websocket_closes_total", "WebSockets that closed, by close code.", split(routed, "closes", "code")),
      counter(
        "tls_handshakes_total",
        "TLS handshakes that clients began, by what came of them.",
        HANDSHAKE_RESULTS.map((result, index) => [{ result }, this.handshakes[index]]),
      ),
      counter(
        "events_total",
        "What the router did about upgrades, drains, outages, health and overload.",
        (Object.keys(OCCURRENCES) as Occurrence[]).map((event) => [{ event }, this.occurrences.counts[event] ?? 0]),
      ),
    ];
  }

  private addTunnels(counts: TunnelCounts): void {
    const series = this.series.countedUnder(counts.route);
    this.sums.bytesIn += counts.bytesIn;
    this.sums.bytesOut += counts.bytesOut;
    this.sums.closes += sumOf(counts.closes);
    series.bytesIn += counts.bytesIn;
    series.bytesOut += counts.bytesOut;
    series.framesIn += counts.framesIn;
    series.framesOut += counts.framesOut;
    for (const [code, count] of counts.closes) addTo(series.closes, code, count);
  }

  private setOpen(pid: number, counts: TunnelCounts): void {
    const open = this.open.get(pid) ?? new Map<string, number>();
    if (counts.open === 0) open.delete(counts.route);
    else this.open.set(pid, open.set(counts.route, counts.open));
  }

  private openByLabel(): Breakdown {
    const sums: Breakdown = new Map();
    for (const open of this.open.values()) {
      for (const [route, count] of open) addTo(sums, this.series.labelOf(route), count);
    }
    return sums;
  }
}

function sumsOf({ statuses, failures, retries, bytesIn, bytesOut, closes }: RouteSeries): TrafficSums {
  return { requests: sumOf(statuses), failures: sumOf(failures), retries, bytesIn, bytesOut, closes: sumOf(closes) };
}

function split(series: RouteSeries[], breakdown: (typeof BREAKDOWNS)[number], label: string): Sample[] {
  return series.flatMap((one) =>
    Array.from(one[breakdown], ([value, count]): Sample => [{ ...one.labels, [label]: value }, count]),
  );
}

function bothWays(labels: Labels, fromClient: number, toClient: number): Sample[] {
  return [
    [{ ...labels, direction: "in" }, fromClient],
    [{ ...labels, direction: "out" }, toClient],
  ];
}

/** A 5xx from anyone, or a response that its backend broke off, whatever its status was. */
export function isError(status: number, cause: string): boolean {
  return status >= 500 || (FAILURES as Record<string, Outcome | undefined>)[cause]?.endedBy === "backend";
}

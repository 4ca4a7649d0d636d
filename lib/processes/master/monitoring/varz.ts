// The figures of `/varz`, as each old router named and measured them.
import { describeSettings } from "../../../config/load.js";
import type { Settings } from "../../../config/router-settings.js";
import { LOG_COUNTS } from "../../../base/log.js";
import type { Meter } from "../../../observe/meter.js";
import type { Usage } from "../../../observe/usage.js";
import type { TableSize } from "./table-size.js";
import type { Totals } from "./totals.js";

export interface Readings {
  settings: Settings;
  totals: Totals;
  table: TableSize;
  usage: Usage;
  now: number;
}

const PERCENTILES = [50, 75, 90, 95, 99];
/** Constants in gorouter too, which has them for the 2012 collector. */
const PLACEHOLDERS = { value: 5e-7, samples: 1 };

export function gorouterVarz({ totals, table, usage, now }: Readings): object {
  const all = gorouterMeter(totals.routed);
  return {
    mem: usage.memory,
    cpu: round(usage.cores, 3),
    ...all,
    bad_requests: totals.badRequests,
    bad_gateways: totals.badGateways,
    urls: table.routes,
    droplets: table.addresses,
    requests_per_sec: all.rate[0],
    tags: { component: mapValues(totals.tags.get("component") ?? new Map<string, Meter>(), gorouterMeter) },
    top10_app_requests: totals.busiest
      .top(10)
      .map(([app, rpm]) => ({ application_id: app, rps: Math.floor(rpm / 60), rpm })),
    ms_since_last_registry_update: Math.max(Math.floor(now - table.renewedAt), 0),
    log_counts: LOG_COUNTS,
  };
}

function gorouterMeter({ requests, responses, rates, latency }: Meter): { rate: number[] } & Record<string, unknown> {
  const percentiles = PERCENTILES.map((percent) => [percent, round(latency.percentile(percent) / 1000, 6)] as const);
  return {
    requests,
    ...responses,
    rate: rates ?? [0, 0, 0],
    latency: { ...Object.fromEntries(percentiles), ...PLACEHOLDERS },
  };
}

export function varzOf2012({ settings, totals, table, usage, now }: Readings): object {
  const { exposeAllApps } = settings.component;
  const seconds = totals.busiest.seconds(now);
  const busiest = totals.busiest
    .top(exposeAllApps ? Infinity : 10, seconds)
    .map(([url, requests]) => ({ url, rps: Math.floor(requests / seconds) }));
  return {
    mem: usage.memory,
    cpu: round(usage.cores * 100, 1),
    ...meterOf2012(totals.routed),
    requests: totals.routed.requests + totals.badRequests,
    bad_requests: totals.badRequests,
    urls: table.routes,
    droplets: table.pairs,
    requests_per_sec: Math.floor((totals.lookups.sums.get("all") ?? 0) / seconds),
    tags: mapValues(totals.tags, (meters) => mapValues(meters, meterOf2012)),
    top10_app_requests: busiest.slice(0, 10),
    ...(exposeAllApps && { top_app_requests: busiest }),
    // A header that a rule sends to apps may be a secret, whatever its name. `/routes` lists the routes.
    config: { ...describeSettings(settings), routes: undefined, request_headers: undefined },
  };
}

function meterOf2012(meter: Meter): object {
  const latency = { value: Math.round(meter.lastMinute("milliseconds")), samples: meter.lastMinute("requests") };
  return { requests: meter.requests, ...meter.responses, latency };
}

function mapValues<T>(map: Map<string, T>, convert: (value: T) => object): object {
  return Object.fromEntries(Array.from(map, ([key, value]) => [key, convert(value)]));
}

function round(number: number, decimals: number): number {
  return Number(number.toFixed(decimals));
}

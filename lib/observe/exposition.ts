// Prometheus's text format. `prom-client` only renders it: counting with it would cost each request a microsecond.
import { createRequire } from "node:module";
import type * as Prometheus from "prom-client";
import { BOUNDS_MS } from "./bounds.js";

// The package's entry would also load its collectors and OpenTelemetry, at every start.
const Registry = createRequire(import.meta.url)("prom-client/lib/registry.js") as typeof Prometheus.Registry;

export const METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8";
const PREFIX = "router2g_";

export type Labels = Record<string, string>;
export type Sample = [labels: Labels, value: number];

export interface MetricFamily {
  name: string;
  help: string;
  type: "counter" | "gauge" | "histogram";
  values: { labels: Labels; value: number; metricName?: string }[];
}

export class Durations {
  /** A count for each bucket (not cumulative), then one for durations above the last bound. */
  readonly counts = new Float64Array(BOUNDS_MS.length + 1);
  milliseconds = 0;

  add(index: number, count: number, milliseconds: number): void {
    this.counts[index] += count;
    this.milliseconds += milliseconds;
  }

  addAll({ counts, milliseconds }: Pick<Durations, "counts" | "milliseconds">): void {
    counts.forEach((count, index) => (this.counts[index] += count));
    this.milliseconds += milliseconds;
  }
}

const simple =
  (type: MetricFamily["type"]) =>
  (name: string, help: string, samples: Sample[] | number): MetricFamily => {
    const all: Sample[] = typeof samples === "number" ? [[{}, samples]] : samples;
    return { name: PREFIX + name, help, type, values: all.map(([labels, value]) => ({ labels, value })) };
  };

export const counter = simple("counter");
export const gauge = simple("gauge");

const LIMITS = [...BOUNDS_MS.map((ms) => String(ms / 1000)), "+Inf"];

export function histogram(name: string, help: string, series: [Labels, Durations][]): MetricFamily {
  const [bucket, sum, count] = ["bucket", "sum", "count"].map((suffix) => `${PREFIX}${name}_${suffix}`);
  const values = series.flatMap(([labels, { counts, milliseconds }]) => {
    let total = 0;
    return [
      ...LIMITS.map((le, index) => ({
        metricName: bucket,
        labels: { ...labels, le },
        value: (total += counts[index]),
      })),
      { metricName: sum, labels, value: milliseconds / 1000 },
      { metricName: count, labels, value: total },
    ];
  });
  return { name: PREFIX + name, help, type: "histogram", values };
}

/** One family at a time, with a turn of the event loop after each. */
export async function* render(families: MetricFamily[]): AsyncGenerator<string> {
  const registry = new Registry();
  for (const family of families) {
    registry.registerMetric({ name: family.name, get: () => family } as unknown as Prometheus.Metric);
    yield `${await registry.getSingleMetricAsString(family.name)}\n`;
    await new Promise(setImmediate);
  }
}

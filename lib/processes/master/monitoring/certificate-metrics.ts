// The part of `/metrics` that describes the TLS port's certificates, and the orders for more.
import type { OrderStatus } from "../../../certificates/orders/status.js";
import { gauge, type MetricFamily, type Sample } from "../../../observe/exposition.js";
import type { CertificateReport, OpenOrder } from "../certificates/report.js";

/** In each family. Those that need attention first are kept, so an alert fires however many there are. */
const MOST_NAMES = 100;
const LONGEST_ERROR = 300;
const STATES: OrderStatus["state"][] = ["pending", "ordering", "renewing", "failing", "held_back"];

export function certificateFamilies(report: CertificateReport): MetricFamily[] {
  const { certificates } = report;
  const ordered = certificates.filter(({ source }) => source === "acme");
  const orders = report.orders();
  const troubled = orders.flatMap(({ order }) => (order.lastError === null ? [] : order)).slice(0, MOST_NAMES);
  // Of two certificates for a name, the later is served.
  const ends = new Map(ordered.map(({ names, notAfter }) => [names[0], notAfter]));
  return [
    gauge("certificates", "Certificates that the TLS port may serve.", [
      [{ source: "file" }, certificates.length - ordered.length],
      [{ source: "acme" }, ordered.length],
    ]),
    gauge(
      "acme_orders",
      "Names that lack a certificate, or whose renewal is due.",
      STATES.map((state) => [{ state }, orders.filter(({ order }) => order.state === state).length]),
    ),
    gauge(
      "acme_certificate_expiry_timestamp_seconds",
      "When a certificate from ACME ends, since 1970.",
      [...ends].slice(0, MOST_NAMES).map(([name, end]) => [{ name }, end / 1000]),
    ),
    gauge(
      "acme_renewal_life_left_ratio",
      "The share of its life left to a certificate whose renewal is due.",
      livesLeft(orders),
    ),
    gauge(
      "acme_order_failures",
      "An order's failures in a row. 0 if it is only held back.",
      troubled.map(({ name, attempts }) => [{ name }, attempts]),
    ),
    gauge(
      "acme_order_error_info",
      "Why an order fails, or is held back.",
      troubled.map(({ name, lastError }) => [{ name, error: (lastError ?? "").slice(0, LONGEST_ERROR) }, 1]),
    ),
  ];
}

/** A share, and not a time, so that one alert suits certificates of six days and of ninety. */
function livesLeft(orders: OpenOrder[]): Sample[] {
  const now = Date.now();
  const samples = orders.flatMap(({ order: { name }, certificate }): Sample[] => {
    if (certificate === null) return [];
    const { notBefore, notAfter } = certificate;
    return [[{ name }, Math.max(notAfter - now, 0) / Math.max(notAfter - notBefore, 1)]];
  });
  return samples.sort((one, other) => one[1] - other[1]).slice(0, MOST_NAMES);
}

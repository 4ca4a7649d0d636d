import { isIP } from "node:net";
import { wildcardOver } from "../../../base/wildcard.js";
import type { OrderStatus } from "../../../certificates/orders/status.js";
import type { CertificateStore, StoredCertificate } from "../../../certificates/store.js";
import type { CertificateOverview } from "../../../observe/dashboard/protocol.js";
import type { ExplainedCertificate, ListedCertificate } from "../../ipc/certificate-listing.js";

const ROWS_A_PIECE = 250;
const DASHBOARD_ROWS = 50;
const DASHBOARD_NAMES = 3;
const WORST_FIRST: OrderStatus["state"][] = ["failing", "held_back", "renewing", "ordering", "pending"];

/** An order, and the certificate that it would replace. */
export interface OpenOrder {
  order: OrderStatus;
  certificate: StoredCertificate | null;
}

/** Joins the store and the orders, for `certs`, `explain`, the dashboard and the metrics. It reads no key. */
export class CertificateReport {
  private sorted: StoredCertificate[] | null = null;

  constructor(
    private readonly store: CertificateStore,
    private readonly listOrders: () => OrderStatus[],
  ) {
    store.onChange(() => (this.sorted = null));
  }

  /** The one that ends first comes first. */
  get certificates(): readonly StoredCertificate[] {
    return (this.sorted ??= this.store.all().sort((one, other) => one.notAfter - other.notAfter));
  }

  /** Those in the most trouble come first. */
  orders(): OpenOrder[] {
    const rank = ({ state }: OrderStatus): number => WORST_FIRST.indexOf(state);
    const sorted = [...this.listOrders()].sort(
      (one, other) => rank(one) - rank(other) || other.attempts - one.attempts,
    );
    return sorted.map((order) => this.withCertificate(order));
  }

  /** The answer to `certs`, in pieces of JSON. */
  *listing(): Iterable<string> {
    const piece: ListedCertificate[] = [];
    let separator = "";
    const take = (): string => separator + JSON.stringify(piece.splice(0)).slice(1, -1);
    yield "[";
    for (const row of this.rows(this.orders())) {
      if (piece.push(row) < ROWS_A_PIECE) continue;
      yield take();
      separator = ",";
    }
    yield `${piece.length > 0 ? take() : ""}]`;
  }

  overview(): CertificateOverview {
    const orders = this.orders();
    const rows: CertificateOverview["rows"] = [];
    for (const { names, source, state, not_after, last_error } of this.rows(orders)) {
      const row = { names: names.slice(0, DASHBOARD_NAMES), nameCount: names.length, source, state };
      if (rows.push({ ...row, endsAt: not_after, error: last_error }) === DASHBOARD_ROWS) break;
    }
    return { rows, certificates: this.store.size, orders: orders.length };
  }

  /** `host` is in lower case, and has no port. */
  explain(host: string): ExplainedCertificate {
    // A client sends no name for an address.
    const isName = isIP(host) === 0 && !host.startsWith("[");
    const fitting = isName ? this.store.find(host) : null;
    const served = fitting ?? this.store.fallback;
    const orders = this.listOrders();
    const named = (wanted: string): OrderStatus | undefined => orders.find(({ name }) => name === wanted);
    const order = named(host) ?? named(wildcardOver(host));
    return {
      fits: fitting !== null,
      served: served && this.certificateRow(served),
      order: order ? this.orderRow(this.withCertificate(order)) : null,
    };
  }

  private withCertificate(order: OrderStatus): OpenOrder {
    const found = this.store.find(order.name);
    return { order, certificate: found?.source === "acme" && found.names.includes(order.name) ? found : null };
  }

  private *rows(orders: OpenOrder[]): Iterable<ListedCertificate> {
    const { certificates } = this;
    const renewed = new Set(orders.map(({ certificate }) => certificate));
    for (const order of orders) yield this.orderRow(order);
    for (const certificate of certificates) if (!renewed.has(certificate)) yield this.certificateRow(certificate);
  }

  private certificateRow(certificate: StoredCertificate): ListedCertificate {
    const { names, source, origin, issuer, notBefore, notAfter } = certificate;
    const now = Date.now();
    return {
      names,
      source,
      origin,
      issuer,
      not_before: notBefore,
      not_after: notAfter,
      is_default: certificate === this.store.fallback,
      state: notAfter < now ? "expired" : notBefore > now ? "not_yet_valid" : "valid",
      attempts: 0,
      last_error: null,
      next_attempt_at: null,
    };
  }

  private orderRow({ order, certificate }: OpenOrder): ListedCertificate {
    const { name, state, attempts, lastError, nextAttemptAt } = order;
    const progress = { state, attempts, last_error: lastError, next_attempt_at: nextAttemptAt };
    if (certificate) return { ...this.certificateRow(certificate), ...progress };
    const unknown = { origin: null, issuer: null, not_before: null, not_after: null };
    return { names: [name], source: "acme", ...unknown, is_default: false, ...progress };
  }
}

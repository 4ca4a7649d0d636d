// What `certs` and `explain` are told of certificates. Times are milliseconds since 1970.
import type { OrderStatus } from "../../certificates/orders/status.js";

/** A certificate, with its renewal if that is due; or the order for a name that has none, with null for its dates. */
export interface ListedCertificate {
  names: string[];
  source: "file" | "acme";
  /** The file, or the authority's directory URL. */
  origin: string | null;
  issuer: string | null;
  not_before: number | null;
  not_after: number | null;
  /** It is served for names that no certificate holds. */
  is_default: boolean;
  /** The order's state, if there is an order. */
  state: OrderStatus["state"] | "valid" | "expired" | "not_yet_valid";
  /** Failures in a row. */
  attempts: number;
  last_error: string | null;
  next_attempt_at: number | null;
}

export interface ExplainedCertificate {
  /** Whether `served` holds the host's name. */
  fits: boolean;
  /** Null if the handshake would fail. */
  served: ListedCertificate | null;
  /** For the host, or for a wildcard that covers it. */
  order: ListedCertificate | null;
}

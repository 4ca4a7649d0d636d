/** A name that lacks a certificate, or whose renewal is due. It holds no secret. */
export interface OrderStatus {
  name: string;
  /**
   * - `pending`: it waits for its turn, or another router is ordering it.
   * - `ordering`, `renewing`: the authority is being asked now.
   * - `failing`: the last attempt failed, and `lastError` says why.
   * - `held_back`: a limit, the disk or a setting rules out an order for now, and `lastError` says which.
   */
  state: "pending" | "ordering" | "renewing" | "failing" | "held_back";
  /** Failures in a row. */
  attempts: number;
  /** One line, which may quote the authority. */
  lastError: string | null;
  /** In milliseconds since 1970. */
  nextAttemptAt: number | null;
}

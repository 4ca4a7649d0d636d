/** Said when a change has not reached every router. */
export interface Reached {
  /** The bus is down, so only this router has the change for now. */
  local_only?: true;
  warning?: string;
}

/** `entry` is as a file would have it, with secrets masked. */
type EntryResult = { route: string; entry: Record<string, unknown> } & Reached;

/** The control calls that change a route's options. */
export interface RouteOptionCalls {
  /** Each key may be dotted. */
  "route-set": { request: { uri: string; values: [key: string, value: unknown][] }; result: EntryResult };
  "route-unset": { request: { uri: string; keys: string[] }; result: EntryResult };
  /** `retry_after` is in milliseconds. */
  maintenance: {
    request: { uri: string; off?: boolean; message?: string; retry_after?: number; allow?: string[] };
    result: { route: string; maintenance: boolean; was_in_maintenance: boolean } & Reached;
  };
}

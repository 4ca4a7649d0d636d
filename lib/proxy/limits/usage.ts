export const SCOPES = ["client", "route"] as const;
export type Scope = (typeof SCOPES)[number];

/** By a client's key, or a route's. */
export type Figures = [key: string, count: number][];

/** From a worker, it is about that worker. To a worker, it is about the others. */
export interface LimitUsage {
  type: "limit-usage";
  scope: Scope;
  /** What is held open, for each key where that has changed. */
  open: Figures;
  /** Requests let in since the last message. */
  spent: Figures;
}

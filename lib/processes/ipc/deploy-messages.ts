import type { RouteTarget } from "../../config/router-settings.js";

export interface RollbackRequest {
  uri: string;
  /** How long the targets have to become healthy, in milliseconds. */
  timeout?: number;
  /** The caller's name for this run. Asked again under it, a master finishes the run and does not begin another. */
  id?: string;
  /** The master that was first asked has gone, and its lease may still have to lapse. */
  isResumed?: boolean;
}

export interface DeployRequest extends RollbackRequest {
  targets: RouteTarget[];
  healthPath?: string;
  /** The percentage of clients that the targets get. Below 100, they are a canary. */
  weight?: number;
}

export interface DeployReport {
  route: string;
  /** Addresses. With a canary, these are its targets. */
  targets: string[];
  weight: number;
  /** Those that have nothing left in flight, and may be stopped. */
  retired: string[];
  /** False if the route was like that already. */
  changed: boolean;
  warnings: string[];
}

/** The counts are this router's, over the last five to ten minutes. `errors` are 5xx. */
export interface SideStatus {
  targets: string[];
  weight: number;
  requests: number;
  errors: number;
}

export interface CanaryStatus {
  route: string;
  stable: SideStatus;
  canary: SideStatus;
}

export interface DeployCalls {
  /** Answered when the old targets may be stopped, or for a canary when the split is live. */
  deploy: { request: DeployRequest; result: DeployReport };
  rollback: { request: RollbackRequest; result: DeployReport };
}

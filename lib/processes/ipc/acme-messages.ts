// Between a master and its ACME process, which are always of one release.
import type { Challenge } from "../../certificates/acme/challenge.js";
import type { AcmeFailure } from "../../certificates/acme/error.js";
import type { Account, Authority, OrderJob, OrderProgress, RenewalInfo } from "../../certificates/acme/job.js";
import type { TlsIdentity } from "../../config/tls-settings.js";
import type { Crash } from "./children.js";

export const ACME_PROTOCOL = 1;
/** How long the process has to clear its DNS records once its master has gone or has let it go. */
export const ACME_EXIT_MS = 10_000;

export type AcmeTask = { type: "order"; job: OrderJob } | { type: "renewal-info"; authority: Authority; chain: string };
export type AcmeResult = TlsIdentity | RenewalInfo | null;

/** What a job waits for its master to do. A job makes one call at a time, and offers one challenge at a time. */
export type HostCall =
  | { type: "offer"; challenge: Challenge }
  | { type: "account"; account: Account }
  | { type: "progress"; progress: OrderProgress };

export type ToAcme =
  | { type: "start"; id: number; task: AcmeTask }
  | { type: "cancel"; id: number }
  | { type: "reply"; id: number; failure: AcmeFailure | null };

export type FromAcme =
  | { type: "hello"; protocol: number; version: string }
  | { type: "call"; id: number; call: HostCall }
  | { type: "withdraw"; id: number }
  | { type: "warning"; message: string }
  | { type: "done"; id: number; result: AcmeResult }
  | { type: "failed"; id: number; failure: AcmeFailure }
  | Crash;

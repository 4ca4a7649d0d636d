import type { Progress } from "../../../base/progress.js";

/** Who asked, over the control socket or the API. */
export interface Caller {
  /** Tells this caller alone. Any progress also restarts its 30 s timeout. */
  progress(progress: Progress): void;
  /** Aborted when the caller has gone. */
  signal: AbortSignal;
  /** It came over the API, so it may name no file, socket or module. */
  isRemote: boolean;
  /** From `If-Match`: the revision that the declared route must have. */
  ifRevision?: string;
}

import type { Settings } from "../config/router-settings.js";
import { messageOf, Failure } from "../ipc/failure.js";

/**
 * Runs a master in this process, which the keeper has forked. Only the first master calls `resolveSettings`; a
 * `Failure` that it throws becomes the router's error and exit status.
 */
export function runMaster(resolveSettings: () => Settings | Promise<Settings>): void {
  Promise.resolve()
    .then(resolveSettings)
    .catch((error: unknown) => {
      process.send?.({
        type: "failed",
        message: messageOf(error),
        status: error instanceof Failure ? error.status : 1,
      });
    });
}

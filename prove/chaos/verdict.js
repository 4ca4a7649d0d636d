/**
 * @param {import("../../testkit/load/outcomes.js").FailedVisit} failure
 * @param {import("./fault-injector.js").Death[]} deaths
 * @param {{backend?: string} | undefined} entry its line in the access log, which names the app of a 502
 * @returns {import("./fault-injector.js").Death | undefined} that of the process through which it was in flight
 */
export function causeOf({ isCut, client, app, began, ended }, deaths, entry) {
  if (!isCut) return undefined;
  const usedApp = app ?? entry?.backend?.split(":")[0];
  const wasHeldBy = (death) =>
    death.clients ? death.clients.has(client) : death.app === usedApp && began <= death.until;
  return deaths.find((death) => ended >= death.from && wasHeldBy(death));
}

/**
 * A stream that crosses a retiring worker's GOAWAY has not failed: the protocol tells its client to send it again.
 * @type {(failure: import("../../testkit/load/outcomes.js").FailedVisit, entry?: {backend?: string}) => boolean}
 */
export const wasTurnedAway = ({ isCut, isRefused }, entry) => Boolean(isCut && isRefused && !entry?.backend);

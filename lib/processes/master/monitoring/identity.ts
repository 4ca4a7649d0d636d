import { localAddress } from "../../../config/local-address.js";
import type { Settings } from "../../../config/router-settings.js";
import type { Listeners } from "../../ipc/control-messages.js";
import { formatAddress } from "../../../routing/changes.js";

/** The status server's address for a collector, with the credentials if the settings allow announcing them. */
export function statusAccess(
  { status, proxy }: Settings,
  listeners: Listeners,
): { host: string; credentials: string[] } {
  const { user, password, announcePassword } = status;
  const second = status.healthOnly || !status.http ? listeners.status_routes : undefined;
  const bind = second?.address ?? status.bind;
  const port = (second ?? listeners.status)?.port ?? status.port;
  const isEverywhere = bind === "0.0.0.0" || bind === "::";
  // Without credentials, only loopback is answered.
  const address = !isEverywhere ? bind : user === null ? "127.0.0.1" : (proxy.localAddress ?? localAddress(null));
  // Collectors insist on a pair, and a server that has none ignores it.
  const credentials = announcePassword ? [user ?? "", password ?? ""] : ["", ""];
  return { host: formatAddress(address, port), credentials };
}

/** As in `0d:1h:2m:3s`. */
export function formatUptime(ms: number): string {
  const whole = (unit: number): number => Math.floor(ms / 1000 / unit);
  return `${whole(86_400)}d:${whole(3600) % 24}h:${whole(60) % 60}m:${whole(1) % 60}s`;
}

import type { Flags } from "../config/layers.js";
import { formatDuration } from "../config/units.js";
import type { ControlClient } from "../processes/ipc/control-client.js";
import type { UpgradeReport } from "../processes/ipc/control-messages.js";
import type { StayReason } from "../processes/ipc/tunnel-orders.js";
import { print, printJson } from "./print.js";
import { warnOfSettings } from "./reload.js";

const STAY_REASONS: Record<StayReason, string> = {
  portable: "on the portable transport",
  tls: "over TLS 1.2, or with upgrade.move_tls off",
  http2: "inside HTTP/2",
  refused: "not taken by the new workers",
};

export async function upgrade(flags: Flags, router: ControlClient): Promise<void> {
  const report = await router.call("upgrade", {});
  warnOfSettings(report);
  if (flags.json) return printJson(report);
  const { version, previous_version: previous, changed } = report;
  const releases = version === previous ? `to ${version}` : `from ${previous} to ${version}`;
  print(`Upgraded ${releases}.${changed.length > 0 ? ` Changed: ${changed.join(", ")}` : ""}`);
  tunnelLines(report).forEach(print);
}

function tunnelLines({ moved, stayed, refusal, deadline_ms: deadline = 0 }: UpgradeReport): string[] {
  if (!stayed)
    return [
      "The old master died, or waits for a hung worker, so the tunnels were not counted. They move all the same.",
    ];
  const left = (Object.entries(stayed) as [StayReason, number][]).filter(([, count]) => count > 0);
  const sum = left.reduce((total, [, count]) => total + count, 0);
  if (sum === 0) return [`Tunnels: ${moved} moved, none stayed.`];
  return [
    `Tunnels: ${moved} moved, ${sum} stay in the old workers for up to ${formatDuration(deadline)}:`,
    ...left.map(
      ([why, count]) => `  ${count} ${STAY_REASONS[why] ?? why}${why === "refused" && refusal ? `: ${refusal}` : ""}`,
    ),
  ];
}

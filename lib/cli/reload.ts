import type { Flags } from "../config/layers.js";
import type { ControlClient } from "../processes/ipc/control-client.js";
import type { ReloadReport } from "../processes/ipc/control-messages.js";
import { print, printJson, warn } from "./print.js";

export async function reload(flags: Flags, router: ControlClient): Promise<void> {
  const report = await router.call("reload", {});
  const { changed } = report;
  warnOfSettings(report);
  if (flags.json) printJson(report);
  else print(changed.length > 0 ? `Reloaded. Changed: ${changed.join(", ")}` : "Reloaded.");
}

export function warnOfSettings({ needs_restart: held, warnings }: ReloadReport): void {
  warnings.forEach(warn);
  if (held.length > 0) warn(`not applied until a restart: ${held.join(", ")}`);
}

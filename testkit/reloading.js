import { writeFileSync } from "node:fs";
import { asksForAcme, withoutPublicAuthority } from "./no-authority.js";

/** Replaces the daemon's file of settings. Like the first, it asks for one worker unless `settings` say otherwise. */
export function rewrite(daemon, settings) {
  settings = withoutPublicAuthority(settings, asksForAcme(daemon.child?.spawnargs));
  writeFileSync(daemon.configFile, JSON.stringify({ router2g: 1, workers: 1, ...settings }));
}

/** Returns the report, once every worker runs by `settings`. */
export function reloadWith(daemon, settings) {
  rewrite(daemon, settings);
  return daemon.control.call("reload", {});
}

export const filesOf = ({ certFile, keyFile }) => ({ cert: certFile, key: keyFile });

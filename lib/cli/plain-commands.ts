// Loading the parser and the settings takes twice as long as starting Node, and what scripts run most needs neither.
import { resolve } from "node:path";
import { showCertificates } from "./certs.js";
import { actOnRouter, type RouterAction, stop } from "./control.js";
import { reload } from "./reload.js";
import { showRoutes, showStatus } from "./status.js";
import { upgrade } from "./upgrade.js";

const ACTIONS = new Map<string, RouterAction>([
  ["status", showStatus],
  ["routes", showRoutes],
  ["certs", showCertificates],
  ["reload", reload],
  ["upgrade", upgrade],
]);
/** One that the settings' reader would not trim, expand or refuse, and that the parser would take as it stands. */
const PLAIN_PATH = /^[\w./][\w./@+-]*$/;

/**
 * The command, if it has no flag but `--json` and `--state-dir` and there is no file of settings to read. Anything else
 * gives null, mistakes included, and is for `commands.ts`.
 */
export function plainCommand([name, ...words]: string[], env: NodeJS.ProcessEnv): (() => Promise<void>) | null {
  if (env.ROUTER2G_CONFIG || env.ROUTER2G_CONFIG_FORMAT) return null;
  const paths = env.ROUTER2G_STATE_DIR ? [env.ROUTER2G_STATE_DIR] : [];
  let json = false;
  for (let at = 0; at < words.length; at++) {
    if (words[at] === "--json") json = true;
    else if (words[at] === "--state-dir") paths.push(words[++at] ?? "");
    else if (words[at].startsWith("--state-dir=")) paths.push(words[at].slice("--state-dir=".length));
    else return null;
  }
  if (!paths.every((path) => PLAIN_PATH.test(path))) return null;
  const stateDir = paths.map((path) => resolve(path)).at(-1);
  if (name === "stop" && !json) return () => stop(stateDir);
  const action = ACTIONS.get(name);
  return action ? () => actOnRouter(action, { json }, stateDir) : null;
}

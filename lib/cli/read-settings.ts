import { configFiles, type Loaded, loadSettings } from "../config/load.js";
import type { Settings } from "../config/router-settings.js";
import { refusePipe } from "../config/text-file.js";
import { parseStartFlags } from "./parser.js";
import { tell, warn } from "./print.js";

/** Reads a master's settings. At a start it prints the warnings; a reload passes them to whoever asked for it. */
export function readSettings(
  command: "start" | "demo",
  argv: string[],
  isReload: boolean,
  defaults?: Partial<Settings>,
): Loaded {
  const flags = parseStartFlags(argv, command);
  if (isReload) configFiles(flags, process.env).forEach(refusePipe);
  const loaded = loadSettings(flags, process.env, defaults);
  if (isReload) return loaded;
  loaded.notices.forEach(tell);
  loaded.warnings.forEach(warn);
  return loaded;
}

// Tells whose a file is.
import { UsageError } from "../../base/errors.js";
import type { SettingsFile } from "../document.js";
import { countOwnKeys } from "../own-file.js";
import { GOROUTER } from "./gorouter.js";
import { keysIn, knows } from "./old-keys.js";
import { ROUTER_2012 } from "./router-2012.js";
import { STACKATO } from "./stackato.js";

export const OLD_FORMATS = { "2012": ROUTER_2012, stackato: STACKATO, gorouter: GOROUTER };

type OldName = keyof typeof OLD_FORMATS;
export type FormatName = OldName | "router2g";

const OLD_NAMES = Object.keys(OLD_FORMATS) as OldName[];

/**
 * The format that knows the most of a file's keys. Ours wins a tie, so a file that is valid as ours is always read so,
 * and one stray key does not bring in another router's defaults.
 */
export function recognise(file: SettingsFile, forced?: FormatName): FormatName {
  const mark = file.entries.get("router2g");
  // Stackato's router had the same name, and a dump of a cluster's settings has a section for it.
  if (mark) return mark.item.value instanceof Map && score("stackato", file) > 0 ? (forced ?? "stackato") : "router2g";
  if (forced) return forced;

  const scores = OLD_NAMES.map((name) => score(name, file));
  const most = Math.max(...scores);
  if (most <= countOwnKeys(file.entries)) return "router2g";
  const best = OLD_NAMES.filter((_, index) => scores[index] === most);
  // Stackato has all the keys of 2012, so it takes one of its own to tell.
  if (best.length === 1 || !best.includes("gorouter")) return best[0];
  throw new UsageError(
    `${file.name}: its keys fit both ${OLD_FORMATS[best[0]].title} and ${GOROUTER.title}\n` +
      `Say which with --config-format ${best[0]} or --config-format gorouter.`,
  );
}

function score(name: OldName, file: SettingsFile): number {
  return keysIn(file, OLD_FORMATS[name]).filter(({ key }) => knows(OLD_FORMATS[name], key)).length;
}

/** The mend for an old router's key in a file of ours. */
export function foreignKeyHint(key: string): string | undefined {
  const name = OLD_NAMES.find((one) => knows(OLD_FORMATS[one], key.replaceAll("/", ".")));
  if (name === undefined) return undefined;
  return `It is a key of ${OLD_FORMATS[name].title}: docs/migrating.md has its setting, and --config-format reads such a file.`;
}

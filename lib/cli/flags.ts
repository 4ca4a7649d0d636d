import type { Kind } from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import { givenSettings } from "../config/load.js";

export function stateDirOf(flags: Flags): string | undefined {
  return givenSettings(flags, process.env, "stateDir").stateDir;
}

export function optionalFlag<T>(flags: Flags, name: string, kind: Kind<T>): T | undefined {
  return flags[name] === undefined ? undefined : readValue(kind, [flags[name]].flat().at(-1), `--${name}`);
}

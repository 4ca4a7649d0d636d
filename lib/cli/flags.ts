import type { Kind } from "../config/kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import { givenSettings } from "../config/load.js";
import { ControlClient } from "../processes/ipc/control-client.js";

export function routerOf(flags: Flags): ControlClient {
  return new ControlClient(givenSettings(flags, process.env, "stateDir").stateDir);
}

export function optionalFlag<T>(flags: Flags, name: string, kind: Kind<T>): T | undefined {
  return flags[name] === undefined ? undefined : readValue(kind, [flags[name]].flat().at(-1), `--${name}`);
}

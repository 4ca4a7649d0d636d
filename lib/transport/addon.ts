import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

/** The exports of `native/src/binding.rs`. */
export interface Addon {
  open(arena: Buffer, inputSize: number, events: Int32Array, commands: Int32Array, onBatch: OnBatch): void;
  flush(): void;
  sweep(): void;
  setStallLimits(client: number, backend: number): void;
  listen(descriptor: number, backlog: number): number;
  setAccepting(listener: number, accepting: boolean): void;
  closeListener(listener: number): void;
  connect(address: string, port: number): number;
  openLinks(): number;
  relayProgress(link: number): [moved: number, silence: number] | null;
  setIdentity(chain: string, key: string): void;
  setTicketKeys(keys: Buffer[]): void;
}

type OnBatch = (length: number) => void;

const ADDON_FILE = fileURLToPath(new URL("../../native/router2g.node", import.meta.url));

export function loadAddon(): Addon {
  if (!existsSync(ADDON_FILE)) throw new Error("the addon has not been built (npm run build builds it, given Rust)");
  return createRequire(import.meta.url)(ADDON_FILE) as Addon;
}

export function probeAddon(): { ok: true } | { ok: false; reason: string } {
  try {
    loadAddon();
    return { ok: true };
  } catch (error) {
    return { ok: false, reason: (error as Error).message.split("\n", 1)[0] };
  }
}

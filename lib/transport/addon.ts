import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import type { ServedCertificate, TlsIdentity } from "../config/tls-settings.js";

/** The exports of `native/src/binding/`. */
export interface Addon {
  open(arena: Buffer, inputSize: number, events: Int32Array, commands: Int32Array, onBatch: OnBatch): void;
  flush(): void;
  batchWrites(): boolean;
  sweep(): void;
  setStallLimits(client: number, backend: number): void;
  listen(descriptor: number, backlog: number): number | Failed;
  setAccepting(listener: number, accepting: boolean): void;
  closeListener(listener: number): void;
  connect(
    address: string,
    port: number,
    name: string | undefined,
    offersHttp2: boolean,
    isUnverified: boolean,
  ): number | Failed;
  localAddress(link: number): string;
  openLinks(): number;
  relayProgress(link: number): [moved: number, silence: number] | null;
  setServerTls(
    certificates: ServedCertificate[],
    suites: number[],
    protocols: string[],
    clientCa: string | undefined,
    requiresClientCertificate: boolean,
  ): void;
  setBackendTls(ca: string, identity: TlsIdentity | undefined): void;
  agreedProtocol(link: number): string | null;
  peerCertificate(link: number): Buffer | null;
  setTicketKeys(keys: Buffer[]): void;
}

type Failed = { fault: number };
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

import { wildcardOver } from "../../base/wildcard.js";

/** Most orders take less. It is under the 10 s that Go's clients, and so several authorities, give a handshake. */
export const HANDSHAKE_WAIT_MS = 8000;
/** In one worker. Each holds a descriptor and up to 16 KiB. */
export const MOST_WAITING_HANDSHAKES = 256;

export interface WaitingHandshake {
  /** Must call `leave`. */
  stopWaiting(): void;
}

/** The names whose first certificate is being ordered, and the handshakes that wait for one. */
export class WaitingHandshakes {
  /** Every TLS connection reads this. */
  hasNames = false;
  private readonly names = new Set<string>();
  private readonly waiting = new Map<WaitingHandshake, string>();

  get size(): number {
    return this.waiting.size;
  }

  /** `name` may be a wildcard. */
  setAwaited(name: string, isAwaited: boolean): void {
    if (isAwaited) this.names.add(name);
    else this.names.delete(name);
    this.hasNames = this.names.size > 0;
    if (isAwaited) return;
    for (const [handshake, serverName] of this.waiting) {
      if (name === serverName || name === wildcardOver(serverName)) handshake.stopWaiting();
    }
  }

  clear(): void {
    for (const name of this.names) this.setAwaited(name, false);
  }

  /** False if the handshake is to go on at once. */
  enter(handshake: WaitingHandshake, serverName: string): boolean {
    if (!this.names.has(serverName) && !this.names.has(wildcardOver(serverName))) return false;
    if (this.waiting.size >= MOST_WAITING_HANDSHAKES && !this.waiting.has(handshake)) return false;
    this.waiting.set(handshake, serverName);
    return true;
  }

  leave(handshake: WaitingHandshake): void {
    this.waiting.delete(handshake);
  }
}

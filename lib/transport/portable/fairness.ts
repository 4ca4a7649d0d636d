// Node gives each ready socket all the time it wants. These keep a turn of the loop short.
import type { Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { suspendReading } from "./internals.js";

/** A whole TLS record. Less than this, and the socket has no more to give. */
export const LONG_READ = 16 * 1024;
const BYTES_A_TURN = 1024 * 1024;
const HANDSHAKE_SLICE_MS = 1;

/**
 * libuv reads up to 2 MB from each socket in a turn of the loop. Once a turn's budget is spent, each socket gets one
 * read.
 */
export class ReadBudget {
  private spent = 0;
  private readonly resumers: (() => void)[] = [];

  spend(socket: Socket, length: number): void {
    if (this.spent === 0) setImmediate(() => this.renew());
    this.spent += length;
    if (this.spent > BYTES_A_TURN) this.resumers.push(suspendReading(socket));
  }

  private renew(): void {
    this.spent = 0;
    for (const resume of this.resumers.splice(0)) resume();
  }
}

/** Handshakes get as much time as everything else has just had, so that neither can starve the other. */
export class HandshakeQueue {
  private readonly waiting: (() => void)[] = [];
  private isRunning = false;

  /** `begin` must not throw. */
  add(begin: () => void): void {
    this.waiting.push(begin);
    if (!this.isRunning) void this.run();
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    while (this.waiting.length > 0) {
      const leftAt = performance.now();
      await nextTurn();
      const now = performance.now();
      const until = now + Math.max(now - leftAt, HANDSHAKE_SLICE_MS);
      do {
        this.waiting.shift()?.();
        // Node does the costly part in a tick of its own.
        await new Promise((resolve) => process.nextTick(resolve));
      } while (this.waiting.length > 0 && performance.now() < until);
    }
    this.isRunning = false;
  }
}

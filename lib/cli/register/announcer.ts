import { setTimeout as delay } from "node:timers/promises";
import type { RegisterMessage } from "../../processes/ipc/control-messages.js";
import type { ActivityReport } from "../../registry/bus/sleep-messages.js";
import { tell } from "../print.js";

/** Keeps routers informed of one app, through their restarts and outages. */
export interface Announcer {
  /** Heartbeats until `withdraw`, or until the next announcement replaces it. */
  announce(announcement: RegisterMessage): void;
  /**
   * Returns once routers should have stopped sending requests, or could not be told. With `drainOver`, they close the
   * app's WebSockets within that many milliseconds, and give no grace.
   */
  withdraw(drainOver?: number): Promise<void>;
  /** How many requests and WebSockets are open to the app. Null, or no such method, if the routers cannot say. */
  countOpen?(announcement: RegisterMessage): Promise<number | null>;
}

export interface SleepAnnouncer extends Announcer {
  /** Calls `listener` whenever a router says that a request waits for this endpoint. */
  onWake(endpoint: RegisterMessage, listener: () => void): void;
  /** Each router's answer, given after it has taken the latest announcement. Null if one may be missing. */
  askActivity(): Promise<ActivityReport[] | null>;
}

/** Tells the user of each change of state, and not of each repeat. */
export class StatePrinter {
  private last = "";

  report(state: string): void {
    if (state !== this.last) tell(state);
    this.last = state;
  }

  forget(): void {
    this.last = "";
  }
}

/** Ends early, and without an error, when `signal` aborts. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return delay(milliseconds, undefined, { signal }).catch(() => {});
}

import { randomBytes } from "node:crypto";
import type { MasterState } from "../../ipc/keeper-messages.js";

type Tickets = MasterState["tickets"];

/** A ticket is good for at least one whole period after the one that it was issued in. */
const KEYS_KEPT = 2;

export function rotateTickets(keys: string[], now: number): Tickets {
  return { keys: [randomBytes(48).toString("base64"), ...keys].slice(0, KEYS_KEPT), rotatedAt: now };
}

/** Rotates the TLS ticket keys. The schedule carries over from the previous master. */
export class TicketRotation {
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly masterState: MasterState,
    private readonly onRotated: () => void,
  ) {}

  resume(): void {
    const { settings, tickets } = this.masterState;
    if (!settings.tls) return;
    const period = settings.tls.ticketRotation;
    const wait = Math.min(Math.max(tickets.rotatedAt + period - Date.now(), 0), period);
    this.timer = setTimeout(() => this.rotate(), wait).unref();
  }

  pause(): void {
    clearTimeout(this.timer);
  }

  private rotate(): void {
    this.masterState.tickets = rotateTickets(this.masterState.tickets.keys, Date.now());
    this.onRotated();
    this.resume();
  }
}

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
  /** Returns the keys to use, given this router's own. Routers that share their keys replace it. */
  agree = (own: Tickets): Tickets => own;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly masterState: MasterState,
    private readonly onRotated: () => void,
  ) {}

  resume(): void {
    this.pause();
    const { settings, tickets: own } = this.masterState;
    if (!settings.tls) return;
    const tickets = (this.masterState.tickets = this.agree(own));
    if (tickets.keys[0] !== own.keys[0]) this.onRotated();
    const period = settings.tls.ticketRotation;
    const wait = Math.min(Math.max(tickets.rotatedAt + period - Date.now(), 0), period);
    this.timer = setTimeout(() => this.rotate(), wait).unref();
  }

  pause(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  /** Asks `agree` again. In a reload it waits for `resume`, since the workers may have another client-certificate rule. */
  refresh(): void {
    if (this.timer) this.resume();
  }

  private rotate(): void {
    this.masterState.tickets = rotateTickets(this.masterState.tickets.keys, Date.now());
    this.onRotated();
    this.resume();
  }
}

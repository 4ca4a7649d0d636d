import { randomBytes } from "node:crypto";
import type { Inheritance } from "../ipc/keeper-messages.js";

type Tickets = Inheritance["tickets"];

/** A ticket is good for at least one whole period after the one that it was issued in. */
const KEYS_KEPT = 2;

export function rotateTickets(keys: string[], now: number): Tickets {
  return { keys: [randomBytes(48).toString("base64"), ...keys].slice(0, KEYS_KEPT), rotatedAt: now };
}

/** Keeps to the schedule that `tickets` began, which may have been under another master. */
export function keepRotating(tickets: Tickets, period: number, onRotated: (tickets: Tickets) => void): void {
  const wait = Math.min(Math.max(tickets.rotatedAt + period - Date.now(), 0), period);
  setTimeout(() => {
    const next = rotateTickets(tickets.keys, Date.now());
    onRotated(next);
    keepRotating(next, period, onRotated);
  }, wait).unref();
}

import type { Listener } from "../../transport/transport.js";
import type { Shedder } from "./shedder.js";

const MIN_PAUSE_MS = 2;
const MAX_PAUSE_MS = 100;

export interface AcceptorHost {
  connections(): number;
  /** The master should hear of the counts now, not at the next report. */
  reportNow(): void;
}

/**
 * Decides when this worker accepts. The kernel favours one worker of a shared listener, so a worker that is well above
 * the others pauses. It still accepts briefly now and then, in case the others are not keeping up.
 */
export class Acceptor {
  isFull = false;
  private listeners: Listener[] = [];
  private isAccepting = true;
  private ceiling = Infinity;
  private alwaysAccepts = true;
  private hasReportedExcess = false;
  private pauseMs = MIN_PAUSE_MS;
  private retryTimer: NodeJS.Timeout | null = null;

  constructor(
    private readonly host: AcceptorHost,
    private readonly shedder: Shedder,
  ) {}

  add(listener: Listener): void {
    this.listeners.push(listener);
    listener.setAccepting(this.isAccepting);
  }

  close(): void {
    for (const listener of this.listeners) listener.close();
    this.listeners = [];
  }

  setShare(ceiling: number | null, alwaysAccepts: boolean): void {
    this.ceiling = ceiling ?? Infinity;
    this.alwaysAccepts = alwaysAccepts;
    this.hasReportedExcess = false;
    this.review();
  }

  onAccepted(): void {
    this.pauseMs = MIN_PAUSE_MS;
    this.review();
    if (this.hasReportedExcess || this.host.connections() <= this.ceiling) return;
    this.hasReportedExcess = true;
    this.host.reportNow();
  }

  review(): void {
    const wasFull = this.isFull;
    this.isFull = this.shedder.isFull;
    // Idle connections are shed only if no other worker has room.
    if (this.isFull && this.ceiling === Infinity && this.listeners.length > 0) {
      this.shedder.makeRoomForClient();
      this.isFull = this.shedder.isFull;
    }
    const isAboveShare = this.host.connections() > this.ceiling && !this.alwaysAccepts;
    this.setAccepting(!this.isFull && !isAboveShare);
    if (isAboveShare && !this.isFull) this.retryTimer ??= setTimeout(() => this.acceptOnce(), this.pauseMs).unref();
    if (this.isFull !== wasFull) this.host.reportNow();
  }

  /** Accepts for one turn of the loop, and so takes only what has been left waiting. */
  private acceptOnce(): void {
    this.pauseMs = Math.min(this.pauseMs * 2, MAX_PAUSE_MS);
    if (!this.isFull) this.setAccepting(true);
    setImmediate(() => {
      this.retryTimer = null;
      this.review();
    });
  }

  private setAccepting(accepting: boolean): void {
    if (accepting === this.isAccepting) return;
    this.isAccepting = accepting;
    for (const listener of this.listeners) listener.setAccepting(accepting);
  }
}

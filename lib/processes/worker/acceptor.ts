import type { Listener } from "../../transport/transport.js";
import type { Shedder } from "./shedder.js";

const SHORTEST_MOMENT_MS = 2;
const LONGEST_MOMENT_MS = 100;

export interface Census {
  connections(): number;
  /** The master should hear of the counts now, not at the next report. */
  reportNow(): void;
}

/**
 * Decides when this worker accepts. The kernel favours one worker of a shared listener, so one that is well above
 * the others steps back. It still glances at the listeners now and then, in case the others are not keeping up.
 */
export class Acceptor {
  isFull = false;
  private listeners: Listener[] = [];
  private isAccepting = true;
  private ceiling = Infinity;
  private alwaysAccepts = true;
  private hasReportedExcess = false;
  private moment = SHORTEST_MOMENT_MS;
  private nextGlance: NodeJS.Timeout | null = null;

  constructor(
    private readonly census: Census,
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
    this.moment = SHORTEST_MOMENT_MS;
    this.review();
    if (this.hasReportedExcess || this.census.connections() <= this.ceiling) return;
    this.hasReportedExcess = true;
    this.census.reportNow();
  }

  review(): void {
    const wasFull = this.isFull;
    this.isFull = this.shedder.isFull;
    // While another worker has room, nobody need be closed.
    if (this.isFull && this.ceiling === Infinity && this.listeners.length > 0) {
      this.shedder.makeRoomForClient();
      this.isFull = this.shedder.isFull;
    }
    const isAboveShare = this.census.connections() > this.ceiling && !this.alwaysAccepts;
    this.setAccepting(!this.isFull && !isAboveShare);
    if (isAboveShare && !this.isFull) this.nextGlance ??= setTimeout(() => this.glance(), this.moment).unref();
    if (this.isFull !== wasFull) this.census.reportNow();
  }

  /** Accepts for one turn of the loop, and so takes only what has been left waiting. */
  private glance(): void {
    this.moment = Math.min(this.moment * 2, LONGEST_MOMENT_MS);
    if (!this.isFull) this.setAccepting(true);
    setImmediate(() => {
      this.nextGlance = null;
      this.review();
    });
  }

  private setAccepting(accepting: boolean): void {
    if (accepting === this.isAccepting) return;
    this.isAccepting = accepting;
    for (const listener of this.listeners) listener.setAccepting(accepting);
  }
}

import { clock } from "./clock.js";
import { emptyList } from "./empty-list.js";
import { onEveryTick } from "./ticks.js";

export const UNWATCHED = -1;

export interface Timed {
  /** A value of `clock.now`. To change the deadline, just assign it. */
  deadline: number;
  /** `UNWATCHED` at first; then `Deadlines` owns it. */
  watchSlot: number;
  /** Called on every tick until the deadline is moved or the object is forgotten. */
  onDeadline(): void;
  onException(error: unknown): void;
}

/** Most timeouts never fire, so one coarse tick looks for the overdue in place of a timer for each. */
export class Deadlines<T extends Timed = Timed> {
  private readonly watched = emptyList<T>();

  constructor() {
    onEveryTick(() => this.tick());
  }

  get size(): number {
    return this.watched.length;
  }

  all(): T[] {
    return this.watched.slice();
  }

  watch(timed: T): void {
    if (timed.watchSlot === UNWATCHED) timed.watchSlot = this.watched.push(timed) - 1;
  }

  forget(timed: T): void {
    if (timed.watchSlot === UNWATCHED) return;
    const last = this.watched.pop() as T;
    if (last !== timed) this.watched[(last.watchSlot = timed.watchSlot)] = last;
    timed.watchSlot = UNWATCHED;
  }

  private tick(): void {
    clock.synchronise();
    const now = clock.now;
    const isOverdue = (timed: T): boolean => timed.deadline <= now && timed.watchSlot !== UNWATCHED;
    const overdue = this.watched.filter(isOverdue);
    if (overdue.length === 0) return;
    // If the process was stalled, the awaited data may already be in a socket. Let the event loop poll before timing
    // out.
    setImmediate(() => {
      for (const timed of overdue) {
        try {
          if (isOverdue(timed)) timed.onDeadline();
        } catch (error) {
          timed.onException(error);
        }
      }
    });
  }
}

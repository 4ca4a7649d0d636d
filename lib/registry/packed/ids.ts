import { Column } from "./column.js";

/** Gives out small numbers, and uses again those that come back. No id is 0, which stands for none. */
export class Ids {
  size = 0;
  /** Every id so far is below this. */
  end = 1;
  private lastFreed = 0;
  private lastSerial = 0;
  /** For an id that is free, the one that was freed before it, negated. */
  private readonly serials = new Column(Float64Array);

  take(): number {
    const id = this.lastFreed || this.end++;
    this.lastFreed = Math.abs(this.serials.get(id));
    this.serials.set(id, ++this.lastSerial);
    this.size++;
    return id;
  }

  free(id: number): void {
    this.serials.set(id, -this.lastFreed);
    this.lastFreed = id;
    this.size--;
  }

  /** Tells this use of the id from every other, past or to come. 0 if it is free. */
  serialOf(id: number): number {
    return Math.max(this.serials.get(id), 0);
  }

  /** Those in use when the walk begins, less those that are freed before their turn. */
  *values(): Generator<number> {
    const { end, lastSerial } = this;
    for (let id = 1; id < end; id++) {
      const serial = this.serials.get(id);
      if (serial > 0 && serial <= lastSerial) yield id;
    }
  }
}

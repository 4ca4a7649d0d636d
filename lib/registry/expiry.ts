import { Column } from "./packed/column.js";

const BLOCK_BITS = 9;

/**
 * Finds the bindings of one source whose time is up. A heartbeat only writes a time. Each block of ids has a time before
 * which none of them is due, and is looked through when that has passed.
 */
export class Expiry {
  size = 0;
  /** In milliseconds; 0 for a binding that is not watched. */
  private readonly ttls = new Column(Float64Array);
  private readonly earliest: number[] = [];

  constructor(private readonly renewedAt: Column) {}

  has(id: number): boolean {
    return this.ttls.get(id) !== 0;
  }

  /** A `ttl` of 0 ends the watch. */
  watch(id: number, ttl: number): void {
    this.size += Number(ttl !== 0) - Number(this.has(id));
    this.ttls.set(id, ttl);
    while (this.earliest.length <= id >>> BLOCK_BITS) this.earliest.push(Infinity);
    this.renew(id, this.renewedAt.get(id));
  }

  renew(id: number, at: number): void {
    this.renewedAt.set(id, at);
    const deadline = this.deadlineOf(id);
    if (deadline < this.earliest[id >>> BLOCK_BITS]) this.earliest[id >>> BLOCK_BITS] = deadline;
  }

  /** The caller removes each before it takes the next, or stops. */
  *due(now: number): Generator<number> {
    for (let block = 0; block < this.earliest.length; block++) {
      if (this.earliest[block] > now) continue;
      let earliest = Infinity;
      for (let id = block << BLOCK_BITS; id >>> BLOCK_BITS === block; id++) {
        if (!this.has(id)) continue;
        if (this.deadlineOf(id) <= now) yield id;
        else earliest = Math.min(earliest, this.deadlineOf(id));
      }
      this.earliest[block] = earliest;
    }
  }

  *ids(): Generator<number> {
    for (let id = 1; id >>> BLOCK_BITS < this.earliest.length; id++) if (this.has(id)) yield id;
  }

  restart(now: number): void {
    for (let id = 1; id >>> BLOCK_BITS < this.earliest.length; id++) if (this.has(id)) this.renew(id, now);
  }

  private deadlineOf(id: number): number {
    return this.has(id) ? this.renewedAt.get(id) + this.ttls.get(id) : Infinity;
  }
}

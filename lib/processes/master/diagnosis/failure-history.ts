import { groupOf, type HistoryFilter, passes, type RequestEvent } from "../../../observe/request-event.js";

/** At most about 2 kB each. */
const MAX_KEPT = 5000;
const MAX_PER_GROUP = 500;
/** Room is made for many at once, since that takes a walk over every group. */
const KEPT_AFTER_TRIM = 4500;

/** The latest failures. When it is full, the largest group of one route and cause loses its oldest entries first. */
export class FailureHistory {
  /** The group that has gone longest without a failure first. */
  private readonly groups = new Map<string, RequestEvent[]>();
  private size = 0;

  add(event: RequestEvent): void {
    const name = groupOf(event);
    const group = this.groups.get(name) ?? [];
    this.groups.delete(name);
    this.groups.set(name, group);
    if (group.push(event) > MAX_PER_GROUP) group.shift();
    else if (++this.size > MAX_KEPT) this.trim();
  }

  /** The newest first. */
  find(filter: HistoryFilter): RequestEvent[] {
    const { since = 0, endpoint, limit } = filter;
    return [...this.groups.values()]
      .flat()
      .filter((event) => event.time >= since && (!endpoint || event.endpoint === endpoint) && passes(event, filter))
      .reverse()
      .sort((one, other) => other.time - one.time)
      .slice(0, limit);
  }

  private trim(): void {
    let longest = Math.max(...Array.from(this.groups.values(), (group) => group.length));
    for (; this.size > KEPT_AFTER_TRIM; longest--) {
      for (const [name, group] of this.groups) {
        if (group.length < longest || this.size <= KEPT_AFTER_TRIM) continue;
        group.shift();
        this.size--;
        if (group.length === 0) this.groups.delete(name);
      }
    }
  }
}

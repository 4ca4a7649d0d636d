/** Over all rooms. A client that lets more than this pass between two polls is told so. */
const MOST_KEPT = 10_000;
/** Each restart makes a new origin, and a cursor has room for 100. */
const MOST_ORIGINS_TOLD = 20;
const CURSOR = /^(\w{1,16}\.\d{1,15}(-|$)){0,100}$/;

/**
 * The recent messages, for those who poll or reconnect. Each process (an origin) numbers the messages said through it, and a cursor
 * holds the last number seen from each origin. So a cursor means the same on every instance.
 */
export class History {
  /** By room and then by origin, oldest first. */
  #rooms = new Map();
  #ring = new Array(MOST_KEPT);
  #arrivals = 0;
  #latest = new Map();
  /** By origin, the last number that has been forgotten or never came. */
  #missing = new Map();

  /** The last number of each of the newest origins, as `[origin, number]`. */
  get heads() {
    return [...this.#latest].slice(-MOST_ORIGINS_TOLD);
  }

  /** Notes that `origin` has come as far as `number`. Returns true if some of that never came, as when a link was down. */
  skipTo(origin, number) {
    if (number <= (this.#latest.get(origin) ?? 0)) return false;
    this.#missing.set(origin, number);
    this.#latest.set(origin, number);
    return true;
  }

  add({ room, origin, number, json }) {
    this.#latest.set(origin, number);

    const arrival = this.#arrivals++;
    const slot = arrival % MOST_KEPT;
    if (this.#ring[slot]) this.#forget(this.#ring[slot]);
    this.#ring[slot] = { room, origin, number, json, arrival };
    if (!this.#rooms.has(room)) this.#rooms.set(room, new Map());
    const origins = this.#rooms.get(room);
    if (!origins.has(origin)) origins.set(origin, []);
    origins.get(origin).push(this.#ring[slot]);
  }

  #forget({ room, origin, number }) {
    this.#missing.set(origin, Math.max(number, this.#missing.get(origin) ?? 0));
    const origins = this.#rooms.get(room);
    origins.get(origin).shift();
    if (origins.get(origin).length === 0) origins.delete(origin);
    if (origins.size === 0) this.#rooms.delete(room);
  }

  /** Whether every message after the cursor is still here. */
  reaches(cursor) {
    return [...this.#missing].every(([origin, number]) => number <= (cursor.get(origin) ?? 0));
  }

  /** The room's messages after the cursor, each as JSON. */
  after(cursor, room) {
    const unseen = [...(this.#rooms.get(room) ?? [])].flatMap(([origin, messages]) => {
      const seen = cursor.get(origin) ?? 0;
      return messages.slice(messages.findLastIndex(({ number }) => number <= seen) + 1);
    });
    return unseen.sort((a, b) => a.arrival - b.arrival).map(({ json }) => json);
  }

  /** The cursor, as text, of one who has also seen all that is here. Another instance may have taken it further. */
  advance(cursor) {
    const next = new Map(cursor);
    for (const [origin, number] of this.#latest) next.set(origin, Math.max(number, next.get(origin) ?? 0));
    return Array.from(next, (entry) => entry.join(".")).join("-");
  }
}

/** Null for what is no cursor. */
export function readCursor(text) {
  if (!CURSOR.test(text)) return null;
  return new Map(Array.from(text.matchAll(/(\w+)\.(\d+)/g), ([, origin, number]) => [origin, Number(number)]));
}

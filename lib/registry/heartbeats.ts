import type { Digest } from "./message-digest.js";
import { Column } from "./packed/column.js";
import { HashIndex } from "./packed/hash-index.js";
import type { Binding, RouteStore } from "./route.js";

/**
 * The digests of the bus messages that would change nothing if they came again, each with the bindings that it renews.
 * A binding belongs to its latest message alone, so there are never more digests than bindings.
 */
export class Heartbeats {
  // By the first binding of a message. The index holds a digest's first word.
  private readonly index = new HashIndex();
  private readonly otherWords = [new Column(), new Column(), new Column()];
  // By binding. Those of one message form a ring.
  private readonly next = new Column();
  private readonly optionsVersion = new Column();

  constructor(private readonly store: RouteStore) {}

  /** The message has just taken effect, and these are its bindings. */
  remember(digest: Digest, bindings: Binding[]): void {
    if (bindings.length === 0) return;
    for (const { id } of bindings) this.forget(id);
    const first = bindings[0].id;
    this.next.set(first, first);
    for (const { id } of bindings) {
      this.optionsVersion.set(id, this.versionOfRoute(id));
      // A message may name a route twice.
      if (this.next.get(id) !== 0) continue;
      this.next.set(id, this.next.get(first));
      this.next.set(first, id);
    }
    this.index.add(first, digest[0]);
    this.otherWords.forEach((column, at) => column.set(first, digest[at + 1]));
  }

  /** The binding has changed or gone, so its message has to be read again. */
  forget(id: number): void {
    for (let next = this.next.get(id); next !== 0; next = this.next.get(id)) {
      this.index.delete(id);
      this.next.set(id, 0);
      id = next;
    }
  }

  /** Null if the message is unknown, or another has changed the options of one of its routes since. */
  bindingsOf(digest: Digest): number[] | null {
    let first = this.index.first(digest[0]);
    while (first !== 0 && !this.matches(first, digest)) first = this.index.next(first);
    if (first === 0) return null;
    const bindings: number[] = [];
    let id = first;
    do {
      if (this.optionsVersion.get(id) !== this.versionOfRoute(id)) return null;
      bindings.push(id);
      id = this.next.get(id);
    } while (id !== first);
    return bindings;
  }

  private matches(id: number, digest: Digest): boolean {
    return this.otherWords.every((column, at) => column.get(id) === digest[at + 1]);
  }

  private versionOfRoute(id: number): number {
    return this.store.optionsVersion.get(this.store.route.get(id));
  }
}

import { keyedHash } from "../../base/keyed-hash.js";
import { HashIndex } from "./hash-index.js";
import { TextStore } from "./text-store.js";

/** A store that holds each text once, and can find its id. */
export class TextPool extends TextStore {
  private readonly index = new HashIndex();

  /** 0 if it is not held. */
  find(text: string): number {
    let id = this.index.first(keyedHash(text));
    while (id !== 0 && this.textOf(id) !== text) id = this.index.next(id);
    return id;
  }

  /** Nobody outside the process can foresee it. */
  hashOf(id: number): number {
    return this.index.hashOf(id);
  }

  /** A text that is held already gains a use. */
  override add(text: string): number {
    const held = this.find(text);
    if (held !== 0) return this.retain(held);
    const id = super.add(text);
    this.index.add(id, keyedHash(text));
    return id;
  }

  override release(id: number): boolean {
    const isLast = super.release(id);
    if (isLast) this.index.delete(id);
    return isLast;
  }
}

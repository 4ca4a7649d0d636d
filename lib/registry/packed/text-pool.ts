import { keyedHash } from "../../base/keyed-hash.js";
import { PackedMap } from "../../base/packed-map.js";
import { Column } from "./column.js";
import { HashIndex } from "./hash-index.js";
import { Ids } from "./ids.js";

/** Holds each text once, outside V8's heap, under an id that lasts while the text has a use. No lone surrogates. */
export class TextPool {
  readonly ids = new Ids();
  private readonly texts = new PackedMap();
  private readonly index = new HashIndex();
  private readonly uses = new Column();

  /** 0 if it is not held. */
  find(text: string, hash = keyedHash(text)): number {
    let id = this.index.first(hash);
    while (id !== 0 && this.textOf(id) !== text) id = this.index.next(id);
    return id;
  }

  textOf(id: number): string {
    return this.texts.getText(keyOf(id)) ?? "";
  }

  /** Nobody outside the process can foresee it. */
  hashOf(id: number): number {
    return this.index.hashOf(id);
  }

  /** Adds one use of the text, and returns its id. */
  acquire(text: string): number {
    const hash = keyedHash(text);
    let id = this.find(text, hash);
    if (id === 0) {
      id = this.ids.take();
      this.texts.set(keyOf(id), text);
      this.index.add(id, hash);
    }
    return this.retain(id);
  }

  retain(id: number): number {
    this.uses.add(id, 1);
    return id;
  }

  release(id: number): void {
    if (this.uses.add(id, -1) > 0) return;
    this.texts.delete(keyOf(id));
    this.index.delete(id);
    this.ids.free(id);
  }
}

function keyOf(id: number): string {
  return String.fromCharCode(id & 0xff, (id >>> 8) & 0xff, (id >>> 16) & 0xff, id >>> 24);
}

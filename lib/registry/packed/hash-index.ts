import { Column } from "./column.js";

/** Finds ids by a 32-bit hash that several may share. It grows by linear hashing, a bucket at a time, so never pauses. */
export class HashIndex {
  private size = 0;
  private buckets = 1;
  /** The greatest power of two that is not above `buckets`. */
  private half = 1;
  private readonly heads = new Column();
  private readonly links = new Column();
  private readonly hashes = new Column();

  hashOf(id: number): number {
    return this.hashes.get(id);
  }

  /** 0 if no id has that hash. */
  first(hash: number): number {
    return this.seek(this.heads.get(this.bucketOf(hash)), hash);
  }

  /** Another id with the same hash, or 0. */
  next(id: number): number {
    return this.seek(this.links.get(id), this.hashes.get(id));
  }

  add(id: number, hash: number): void {
    this.hashes.set(id, hash);
    this.link(id);
    if (++this.size > this.buckets) this.split();
  }

  delete(id: number): void {
    const bucket = this.bucketOf(this.hashes.get(id));
    let previous = 0;
    for (let at = this.heads.get(bucket); at !== id; at = this.links.get(at)) {
      if (at === 0) return;
      previous = at;
    }
    if (previous === 0) this.heads.set(bucket, this.links.get(id));
    else this.links.set(previous, this.links.get(id));
    this.size--;
  }

  private seek(id: number, hash: number): number {
    while (id !== 0 && this.hashes.get(id) !== hash) id = this.links.get(id);
    return id;
  }

  private bucketOf(hash: number): number {
    const bucket = hash & (2 * this.half - 1);
    return bucket < this.buckets ? bucket : bucket - this.half;
  }

  private link(id: number): void {
    const bucket = this.bucketOf(this.hashes.get(id));
    this.links.set(id, this.heads.get(bucket));
    this.heads.set(bucket, id);
  }

  private split(): void {
    const bucket = this.buckets - this.half;
    let id = this.heads.get(bucket);
    this.heads.set(bucket, 0);
    if (++this.buckets === 2 * this.half) this.half *= 2;
    while (id !== 0) {
      const next = this.links.get(id);
      this.link(id);
      id = next;
    }
  }
}

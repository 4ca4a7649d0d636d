/** A map that forgets the keys which were set longest ago. */
export class BoundedMap<Value> extends Map<string, Value> {
  constructor(private readonly most: number) {
    super();
  }

  override set(key: string, value: Value): this {
    this.delete(key);
    super.set(key, value);
    if (this.size <= this.most) return this;
    // Many at once, since finding a Map's first key takes a walk over those that were deleted.
    for (const oldest of this.keys()) {
      if (this.size <= this.most * 0.9) break;
      this.delete(oldest);
    }
    return this;
  }
}

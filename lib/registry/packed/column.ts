const PAGE_BITS = 12;
const PAGE_MASK = (1 << PAGE_BITS) - 1;

/** A number for each id, outside V8's heap. It is 0 until it is set, and a column of zeros takes no memory. */
export class Column {
  private readonly pages: (Int32Array | Float64Array | undefined)[] = [];

  constructor(private readonly Page: typeof Int32Array | typeof Float64Array = Int32Array) {}

  get(id: number): number {
    return this.pages[id >>> PAGE_BITS]?.[id & PAGE_MASK] ?? 0;
  }

  set(id: number, value: number): void {
    const page = this.pages[id >>> PAGE_BITS];
    if (page) page[id & PAGE_MASK] = value;
    else if (value !== 0) (this.pages[id >>> PAGE_BITS] = new this.Page(PAGE_MASK + 1))[id & PAGE_MASK] = value;
  }

  /** Returns the sum. */
  add(id: number, step: number): number {
    const sum = this.get(id) + step;
    this.set(id, sum);
    return sum;
  }
}

const SMALLEST_BLOCK = 256;
const USUAL_BLOCK = 16 * 1024;

/**
 * Bytes that wait, copied into blocks of their own: a slice of a read would keep all of that read in memory. What it
 * gives out is never written to again.
 */
export class ByteQueue {
  length = 0;
  /** Where the bytes start in the first block. */
  start = 0;
  private readonly blocks: Buffer[] = [];
  private lastEnd = 0;

  get first(): Buffer {
    return this.blocks[0];
  }

  /** Where the bytes end in the first block. */
  get end(): number {
    return this.blocks.length === 1 ? this.lastEnd : this.blocks[0].length;
  }

  push(bytes: Buffer, start: number, end: number): void {
    this.length += end - start;
    const last = this.blocks.at(-1);
    const fitted = last === undefined || this.lastEnd === last.length ? 0 : bytes.copy(last, this.lastEnd, start, end);
    this.lastEnd += fitted;
    if ((start += fitted) === end) return;
    const block = Buffer.allocUnsafeSlow(Math.max(end - start, SMALLEST_BLOCK, Math.min(this.length, USUAL_BLOCK)));
    this.lastEnd = bytes.copy(block, 0, start, end);
    this.blocks.push(block);
  }

  toBuffer(): Buffer {
    if (this.blocks.length === 1) return this.first.subarray(this.start, this.end);
    return Buffer.concat(this.blocks, this.start + this.length).subarray(this.start);
  }

  /** At most what the first block holds. */
  skip(count: number): void {
    this.length -= count;
    if ((this.start += count) < this.blocks[0].length) return;
    this.blocks.shift();
    this.start = 0;
  }
}

export interface FrameSink {
  readonly isClosed: boolean;
  /** Must call the reader's `gather` or `stream`. */
  onFrameHead(bytes: Buffer, at: number): void;
  /** `left` bytes of the payload are still to come. */
  onPayload(bytes: Buffer, start: number, end: number, left: number): void;
}

const enum Expect {
  Head,
  Whole,
  Pieces,
}

/** Cuts bytes into frames with a head of fixed length. It copies only a head or a gathered payload that spans reads. */
export class FrameReader {
  /** The start of what spans reads. */
  held: Buffer | null = null;
  heldLength = 0;
  private expect = Expect.Head;
  private wanted: number;

  constructor(
    private readonly sink: FrameSink,
    private readonly headLength: number,
  ) {
    this.wanted = headLength;
  }

  get isInPayload(): boolean {
    return this.expect !== Expect.Head;
  }

  /** The next `length` bytes are passed on in one piece. */
  gather(length: number): void {
    this.expect = Expect.Whole;
    this.wanted = length;
  }

  /** The next `length` bytes are passed on as they come. */
  stream(length: number): void {
    this.expect = Expect.Pieces;
    this.wanted = length;
  }

  read(bytes: Buffer, at: number, end: number): void {
    while ((at < end || this.wanted === 0) && !this.sink.isClosed) {
      const { wanted, heldLength } = this;
      const start = at;
      at = Math.min(end, at + wanted - heldLength);
      if (at - start === wanted) {
        this.pass(bytes, start, at);
      } else if (this.expect === Expect.Pieces) {
        this.wanted -= at - start;
        this.sink.onPayload(bytes, start, at, this.wanted);
      } else {
        this.hold(bytes, start, at);
      }
    }
  }

  private hold(bytes: Buffer, start: number, end: number): void {
    const held = (this.held ??= Buffer.allocUnsafe(this.wanted));
    this.heldLength += bytes.copy(held, this.heldLength, start, end);
    if (this.heldLength < this.wanted) return;
    this.held = null;
    this.heldLength = 0;
    this.pass(held, 0, held.length);
  }

  private pass(bytes: Buffer, start: number, end: number): void {
    if (this.expect === Expect.Head) return this.sink.onFrameHead(bytes, start);
    this.expect = Expect.Head;
    this.wanted = this.headLength;
    this.sink.onPayload(bytes, start, end, 0);
  }
}

export interface ByteSink {
  write(bytes: Buffer, start: number, end: number): void;
}

const SLAB_SIZE = 64 * 1024;
/** Up to this, copying bytes costs less than listing them as a part. */
const MOST_COPIED = 96;

/** All connections write their frames one after another into this. Bytes that were written are never reused. */
const slab = { bytes: Buffer.alloc(0), used: 0 };

class Part {
  next: Part | null = null;

  constructor(
    readonly bytes: Buffer,
    readonly start: number,
    public end: number,
  ) {}
}

/** The frames of one turn, which leave together. Long payloads are not copied, and must stay as they are until then. */
export class FrameOutput {
  private first: Part | null = null;
  private last: Part | null = null;
  // Where the flags of the latest head or DATA frame stand, so that its stream's end needs no frame of its own.
  private endableStream = 0;
  private endableBytes: Buffer | null = null;
  private endableAt = 0;

  /** `onDue` is called with the first bytes since the last flush. */
  constructor(private readonly owner: { onDue(): void }) {}

  /** Where to write in the buffer that `reserve` gave. */
  get at(): number {
    return slab.used;
  }

  /** Makes room for `length` bytes from `at` on. `commit` must follow before anything else is written. */
  reserve(length: number): Buffer {
    if (slab.used + length > slab.bytes.length) {
      slab.bytes = Buffer.allocUnsafeSlow(Math.max(length, SLAB_SIZE));
      slab.used = 0;
    }
    return slab.bytes;
  }

  commit(end: number): void {
    this.add(slab.bytes, slab.used, end);
    slab.used = end;
  }

  append(bytes: Buffer, start: number, end: number): void {
    if (end - start > MOST_COPIED) return this.add(bytes, start, end);
    const target = this.reserve(end - start);
    let at = slab.used;
    while (start < end) target[at++] = bytes[start++];
    this.commit(at);
  }

  private add(bytes: Buffer, start: number, end: number): void {
    const { last } = this;
    if (last !== null && last.bytes === bytes && last.end === start) return void (last.end = end);
    this.last = new Part(bytes, start, end);
    if (last !== null) return void (last.next = this.last);
    this.first = this.last;
    this.owner.onDue();
  }

  /** `flagsAt` is in the buffer that `reserve` last gave. */
  markEndable(stream: number, flagsAt: number): void {
    this.endableStream = stream;
    this.endableBytes = slab.bytes;
    this.endableAt = flagsAt;
  }

  /** Sets a flag on the stream's latest frame, if that is still here. Returns whether it was. */
  flagLatest(stream: number, flag: number): boolean {
    if (this.endableBytes === null || this.endableStream !== stream) return false;
    this.endableBytes[this.endableAt] |= flag;
    return true;
  }

  /** Returns how many bytes it wrote. */
  flushTo(sink: ByteSink): number {
    let part = this.first;
    let length = 0;
    this.first = this.last = this.endableBytes = null;
    for (; part !== null; part = part.next) {
      sink.write(part.bytes, part.start, part.end);
      length += part.end - part.start;
    }
    return length;
  }
}

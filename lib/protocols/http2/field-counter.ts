const enum Expect {
  Representation,
  /** The rest of an integer whose value does not matter. */
  Index,
  StringStart,
  StringLength,
  StringBytes,
}

/**
 * Counts the fields of an HPACK block (RFC 7541 §6) without decoding them. `node:http2` silently leaves out a field
 * that holds a forbidden byte, and a shorter list than this count is the only sign of it.
 */
export class FieldCounter {
  count = 0;
  private expect = Expect.Representation;
  private strings = 0;
  private length = 0;
  private weight = 1;

  reset(): void {
    this.count = 0;
    this.expect = Expect.Representation;
  }

  follow(bytes: Uint8Array, at: number, end: number): void {
    while (at < end) {
      if (this.expect !== Expect.StringBytes) {
        this.take(bytes[at++]);
        continue;
      }
      const skipped = Math.min(this.length, end - at);
      at += skipped;
      this.expectBytes(this.length - skipped);
    }
  }

  private take(byte: number): void {
    switch (this.expect) {
      case Expect.Representation:
        return this.begin(byte);
      case Expect.Index:
        if (byte < 0x80) this.expectString();
        return;
      case Expect.StringStart:
        this.strings--;
        this.length = byte & 0x7f;
        this.weight = 1;
        if (this.length === 0x7f) this.expect = Expect.StringLength;
        else this.expectBytes(this.length);
        return;
      default:
        this.length += (byte & 0x7f) * this.weight;
        // A longer integer is an error to the decoder. Here it must only stay a number.
        this.weight = Math.min(this.weight * 0x80, 2 ** 35);
        if (byte < 0x80) this.expectBytes(this.length);
    }
  }

  private begin(byte: number): void {
    const isIndexed = byte >= 0x80;
    const isSizeUpdate = byte >> 5 === 1;
    const mask = isIndexed ? 0x7f : byte >= 0x40 ? 0x3f : isSizeUpdate ? 0x1f : 0x0f;
    if (!isSizeUpdate) this.count++;
    this.strings = isIndexed || isSizeUpdate ? 0 : (byte & mask) === 0 ? 2 : 1;
    if ((byte & mask) === mask) this.expect = Expect.Index;
    else this.expectString();
  }

  private expectString(): void {
    this.expect = this.strings > 0 ? Expect.StringStart : Expect.Representation;
  }

  private expectBytes(length: number): void {
    this.length = length;
    if (length > 0) this.expect = Expect.StringBytes;
    else this.expectString();
  }
}

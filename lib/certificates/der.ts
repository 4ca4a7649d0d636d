// As much of ASN.1 (X.690) as certificates and keys need. Node's own parsers take up to half a millisecond for each.

export const enum Tag {
  Boolean = 0x01,
  Integer = 0x02,
  BitString = 0x03,
  OctetString = 0x04,
  UtcTime = 0x17,
  BmpString = 0x1e,
  Sequence = 0x30,
  /** `[0]`, constructed. Add to it for `[1]` and so on. */
  Context = 0xa0,
}

const CONSTRUCTED = 0x20;
const INDEFINITE = 0x80;

/** One value in a buffer. Malformed input throws. Indefinite lengths are read too, since PKCS #12 allows them. */
export class Der {
  readonly tag: number;
  private readonly from: number;
  private readonly to: number;
  private readonly end: number;

  constructor(
    private readonly bytes: Buffer,
    private readonly start = 0,
    limit = bytes.length,
  ) {
    if (start + 2 > limit) throw new RangeError("a value is cut short");
    this.tag = bytes[start];
    const size = bytes[start + 1];
    const sizeBytes = size > INDEFINITE ? size - INDEFINITE : 0;
    this.to = this.from = start + 2 + sizeBytes;
    if (size === INDEFINITE) while (bytes.readUInt16BE(this.to) !== 0) this.to = new Der(bytes, this.to, limit).end;
    else this.to += sizeBytes > 0 ? bytes.readUIntBE(start + 2, sizeBytes) : size;
    this.end = size === INDEFINITE ? this.to + 2 : this.to;
    if (this.end > limit) throw new RangeError("a value is cut short");
  }

  get children(): Der[] {
    const children: Der[] = [];
    for (let at = this.from; at < this.to; at = children[children.length - 1].end) {
      children.push(new Der(this.bytes, at, this.to));
    }
    return children;
  }

  /** With its tag and length. */
  get encoded(): Buffer {
    return this.bytes.subarray(this.start, this.end);
  }

  /** The content of a primitive value, or of a string that comes in pieces. */
  get content(): Buffer {
    if (this.tag & CONSTRUCTED) return Buffer.concat(this.children.map(({ content }) => content));
    return this.bytes.subarray(this.from, this.to);
  }

  /** Object identifiers are compared in this form. */
  get hex(): string {
    return this.text("hex");
  }

  get number(): number {
    return parseInt(this.hex, 16);
  }

  text(encoding: BufferEncoding): string {
    return this.bytes.toString(encoding, this.from, this.to);
  }
}

export function encodeDer(tag: number, ...parts: Buffer[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  const size = length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.from([tag, ...size]), ...parts]);
}

export function toPem(label: string, der: Buffer): string {
  const text = der.toString("base64");
  const lines = [`-----BEGIN ${label}-----`];
  for (let at = 0; at < text.length; at += 64) lines.push(text.slice(at, at + 64));
  lines.push(`-----END ${label}-----`, "");
  return lines.join("\n");
}

/** The base64 of each block of PEM that has no headers. */
export function pemBodies(text: string): string[] {
  return text.split("-----").filter((_, index) => index % 4 === 2);
}

export function fromPem(text: string): Buffer[] {
  return pemBodies(text).map((base64) => Buffer.from(base64, "base64"));
}

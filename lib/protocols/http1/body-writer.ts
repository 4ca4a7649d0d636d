import type { FieldLines } from "../http/fields.js";
import { BodyLength } from "../http/message.js";

export interface BodyOutput {
  write(bytes: Buffer, start: number, end: number): void;
  writeText(text: string): void;
}

/** Frames outgoing bodies. The router writes all framing itself, so the next hop reads what this one did. */
export class BodyWriter {
  private isChunked = false;
  private chunkOwed = 0;

  constructor(private readonly output: BodyOutput) {}

  /** Returns the field that announces the body, if one does. */
  begin(length: number, mayChunk: boolean): FieldLines {
    this.isChunked = mayChunk && length === BodyLength.Unknown;
    if (this.isChunked) return "Transfer-Encoding: chunked\r\n";
    return length < 0 ? "" : `Content-Length: ${length}\r\n`;
  }

  write(bytes: Buffer, start: number, end: number): void {
    if (!this.isChunked) return this.output.write(bytes, start, end);
    // An empty chunk would end the body.
    if (start === end) return;
    this.output.writeText(`${(end - start).toString(16)}\r\n`);
    this.output.write(bytes, start, end);
    this.output.writeText("\r\n");
  }

  /** Makes way for bytes that will reach the output by another road. */
  beginRelay(count: number): void {
    this.chunkOwed = count;
    if (this.isChunked) this.output.writeText(`${count.toString(16)}\r\n`);
  }

  endRelay(moved: number): void {
    if (this.isChunked && moved === this.chunkOwed) this.output.writeText("\r\n");
  }

  end(trailers: FieldLines): void {
    if (this.isChunked) this.output.writeText(`0\r\n${trailers}\r\n`);
    this.isChunked = false;
  }
}

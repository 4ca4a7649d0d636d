import type { Side } from "./sides.js";

/** Enough for most calls and forms, and little to hold for each request that awaits its response. */
const MAX_BYTES = 64 * 1024;
const MAX_PIECES = 256;

/** The start of a request's body: what came before a backend did, or what a backend may yet refuse unread. */
export class HeldBody {
  private readonly pieces: Buffer[] = [];
  private length = 0;

  get isTooLong(): boolean {
    return this.length > MAX_BYTES || this.pieces.length > MAX_PIECES;
  }

  add(bytes: Buffer, start: number, end: number): void {
    this.pieces.push(Buffer.copyBytesFrom(bytes, start, end - start));
    this.length += end - start;
  }

  sendTo(side: Side): void {
    for (const piece of this.pieces) side.sendBody(piece, 0, piece.length);
  }
}

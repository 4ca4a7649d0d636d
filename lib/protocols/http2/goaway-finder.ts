import { Frame } from "./frame-watcher.js";

const HEAD_LENGTH = 9;
/** A GOAWAY's head, its last stream and its code. */
const GOAWAY_LENGTH = HEAD_LENGTH + 8;

/**
 * Finds GOAWAY frames in what `node:http2` writes. When nghttp2 meets a connection error it sends one and stops, and
 * Node tells nobody: the session and its streams would stay open for good.
 */
export class GoAwayFinder {
  private readonly start = Buffer.alloc(GOAWAY_LENGTH);
  private held = 0;

  /** `skipped` bytes come before the first frame. */
  constructor(
    private readonly onGoAway: (code: number) => void,
    private skipped = 0,
  ) {}

  follow(bytes: Buffer): void {
    const { start } = this;
    let at = this.skipped;
    while (at < bytes.length) {
      start[this.held++] = bytes[at++];
      const type: Frame = start[3];
      if (this.held < (type === Frame.GoAway ? GOAWAY_LENGTH : HEAD_LENGTH)) continue;
      if (this.held === GOAWAY_LENGTH) this.onGoAway(start.readUInt32BE(GOAWAY_LENGTH - 4));
      at += HEAD_LENGTH + start.readUIntBE(0, 3) - this.held;
      this.held = 0;
    }
    this.skipped = at - bytes.length;
  }
}

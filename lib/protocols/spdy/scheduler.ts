import type { FrameWriter } from "./frame-writer.js";

const MAX_DATA_LENGTH = 16 * 1024;
/** No more DATA is framed while this much waits for the link. */
const MAX_DATA_BACKLOG = 64 * 1024;

interface Sender {
  /** Returns how many bytes it sent. */
  sendFrame(most: number): number;
}

/** Shares the link and the connection's window among the streams that have bytes to send, a frame each in turn. */
export class Scheduler {
  private readonly waiting = new Set<Sender>();
  private isRunning = false;

  /** `window` is infinite on SPDY/3. */
  constructor(
    private readonly writer: FrameWriter,
    public window: number,
  ) {}

  add(stream: Sender): void {
    this.waiting.add(stream);
    this.run();
  }

  remove(stream: Sender): void {
    this.waiting.delete(stream);
  }

  run(): void {
    if (this.isRunning) return;
    this.isRunning = true;
    // A stream with more to send adds itself again, and so comes round after the others.
    for (const stream of this.waiting) {
      if (this.window <= 0 || this.writer.backlog >= MAX_DATA_BACKLOG) break;
      this.waiting.delete(stream);
      const sent = stream.sendFrame(Math.min(this.window, MAX_DATA_LENGTH));
      this.window -= sent;
    }
    this.isRunning = false;
  }
}

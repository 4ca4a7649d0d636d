import transport, { type Framer, type GoAwayCode, type ResetCode } from "spdy-transport";
import { storeBlock } from "./compression.js";
import { FIN, FRAME_HEAD_LENGTH, VERSION } from "./protocol.js";

export interface FrameOutput {
  /** `done` is called when more may be sent. */
  send(bytes: Buffer, done: () => void): void;
  onSent(): void;
  /** Never called from inside a method of the writer. */
  onException(error: unknown): void;
}

/** Makes frames, and sends those of one turn together. No method throws. */
export class FrameWriter {
  /** The bytes that wait to be sent. */
  backlog = 0;
  private readonly framer = transport.protocol.spdy.framer.create({});
  private queue: Buffer[] = [];
  private isSending = false;
  private isClosed = false;

  constructor(private readonly output: FrameOutput) {
    let blocks = 0;
    // These two are the framer's only ways to a later tick, where nothing could catch what it throws.
    this.framer.schedule = ({ chunks }) => chunks.forEach((chunk) => this.enqueue(chunk));
    this.framer.headersToDict = (block, _prepare, done) => done(null, storeBlock(block, blocks++ === 0));
    this.framer.setVersion(VERSION);
  }

  settings(streams: number, window: number): void {
    this.frame((framer) => framer.settingsFrame({ max_concurrent_streams: streams, initial_window_size: window }));
  }

  reply(id: number, block: Buffer): void {
    this.frame((framer) => framer.responseFrame({ id, headers: block }));
  }

  headers(id: number, block: Buffer): void {
    this.frame((framer) => framer.headersFrame({ id, headers: block }));
  }

  reset(id: number, code: ResetCode): void {
    this.frame((framer) => framer.rstFrame({ id, code }));
  }

  ping(opaque: Buffer): void {
    this.frame((framer) => framer.pingFrame({ opaque }));
  }

  windowUpdate(id: number, delta: number): void {
    this.frame((framer) => framer.windowUpdateFrame({ id, delta }));
  }

  goAway(lastId: number, code: GoAwayCode): void {
    this.frame((framer) => framer.goawayFrame({ lastId, code }));
  }

  data(id: number, bytes: Buffer): void {
    this.enqueue(dataHead(id, 0, bytes.length));
    this.enqueue(bytes);
  }

  end(id: number): void {
    this.enqueue(dataHead(id, FIN, 0));
  }

  /** Returns what was still to be sent. Later frames are dropped. */
  close(): Buffer {
    this.isClosed = true;
    return this.takeQueue();
  }

  private frame(make: (framer: Framer) => void): void {
    try {
      make(this.framer);
    } catch (error) {
      // With a frame missing, a FIN after it would pass a broken response off as whole.
      this.isClosed = true;
      process.nextTick(() => this.output.onException(error));
    }
  }

  private enqueue(bytes: Buffer): void {
    if (this.isClosed) return;
    this.queue.push(bytes);
    this.backlog += bytes.length;
    if (this.isSending) return;
    this.isSending = true;
    process.nextTick(this.flush);
  }

  private readonly flush = (): void => {
    try {
      this.isSending = this.backlog > 0;
      if (!this.isSending) return;
      this.output.send(this.takeQueue(), this.flush);
      this.output.onSent();
    } catch (error) {
      this.output.onException(error);
    }
  };

  private takeQueue(): Buffer {
    const bytes = Buffer.concat(this.queue, this.backlog);
    this.queue = [];
    this.backlog = 0;
    return bytes;
  }
}

function dataHead(id: number, flags: number, length: number): Buffer {
  const head = Buffer.allocUnsafe(FRAME_HEAD_LENGTH);
  head.writeUInt32BE(id, 0);
  head[4] = flags;
  head.writeUIntBE(length, 5, 3);
  return head;
}

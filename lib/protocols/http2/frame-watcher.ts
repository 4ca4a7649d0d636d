import { FieldCounter } from "./field-counter.js";

export const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");

export const enum Frame {
  Data = 0x0,
  Headers = 0x1,
  Priority = 0x2,
  Reset = 0x3,
  Settings = 0x4,
  Ping = 0x6,
  GoAway = 0x7,
  WindowUpdate = 0x8,
  Continuation = 0x9,
}

export const enum Flag {
  EndStream = 0x01,
  EndHeaders = 0x04,
  Padded = 0x08,
  Priority = 0x20,
}

const HEAD_LENGTH = 9;
const PRIORITY_LENGTH = 5;

export interface FrameEvents {
  /** At each frame's head. Returns whether to go on. */
  onFrame(type: Frame, stream: number, length: number): boolean;
  onFieldBlock(stream: number, fields: number): void;
  /** The last byte of a frame with END_STREAM has come. */
  onStreamEnd(stream: number): void;
}

/**
 * Follows the frames (RFC 9113 §4.1) that `node:http2` is about to be given, for what it does not tell: how many of
 * each kind come, how many fields a block held, and whether a stream was ended or only reset with NO_ERROR.
 * It checks nothing. What is not valid, the engine refuses.
 */
export class FrameWatcher {
  /** The bytes so far of a field block that is not yet whole, or -1. */
  blockLength = -1;
  /** Of the latest frame. */
  stream = 0;
  /** Whether a frame has broken into a field block, which the engine ends the connection for. */
  hasBrokenBlock = false;
  private readonly head = Buffer.alloc(HEAD_LENGTH);
  private readonly counter = new FieldCounter();
  private headLength = 0;
  private blockFrames = 0;
  private type: Frame = Frame.Data;
  private flags = 0;
  private endsStream = false;
  /** The part of the payload that is a field block's. */
  private fragmentStart = 0;
  private fragmentEnd = 0;
  private length: number;
  private position = 0;

  /** `prefaceLength` bytes come before the first frame. */
  constructor(
    private readonly events: FrameEvents,
    prefaceLength: number,
  ) {
    this.length = prefaceLength;
  }

  /** Returns how many of the bytes came before a frame at which it was told to stop. */
  follow(bytes: Buffer): number {
    for (let at = 0; at < bytes.length;) {
      if (this.position < this.length) {
        at = this.followPayload(bytes, at);
      } else {
        this.head[this.headLength++] = bytes[at++];
        if (this.headLength < HEAD_LENGTH) continue;
        if (!this.beginFrame()) return Math.max(0, at - HEAD_LENGTH);
      }
      if (this.position === this.length) this.endFrame();
    }
    return bytes.length;
  }

  /** How many of the last bytes belong to the frames of a field block that is not yet whole. */
  get unfinishedBytes(): number {
    if (this.blockLength < 0) return 0;
    return this.blockFrames * HEAD_LENGTH + this.blockLength - (this.length - this.position) + this.headLength;
  }

  private get carriesFields(): boolean {
    return this.type === Frame.Headers || this.type === Frame.Continuation;
  }

  private beginFrame(): boolean {
    const { head } = this;
    this.headLength = this.position = this.fragmentStart = 0;
    this.length = this.fragmentEnd = head.readUIntBE(0, 3);
    this.type = head[3];
    this.flags = head[4];
    const stream = head.readUInt32BE(5) & 0x7fffffff;
    if (this.blockLength >= 0 && (this.type !== Frame.Continuation || stream !== this.stream))
      this.hasBrokenBlock = true;
    this.stream = stream;
    if (this.type !== Frame.Continuation)
      this.endsStream = this.type <= Frame.Headers && (this.flags & Flag.EndStream) !== 0;
    if (this.type === Frame.Headers) {
      this.counter.reset();
      this.blockLength = this.blockFrames = 0;
      this.fragmentStart = (this.flags & Flag.Padded ? 1 : 0) + (this.flags & Flag.Priority ? PRIORITY_LENGTH : 0);
    }
    // Any other frame inside a block is an error, and so is a CONTINUATION outside one.
    this.blockLength = this.carriesFields && this.blockLength >= 0 ? this.blockLength + this.length : -1;
    this.blockFrames++;
    return this.events.onFrame(this.type, this.stream, this.length);
  }

  private followPayload(bytes: Buffer, at: number): number {
    const end = Math.min(bytes.length, at + this.length - this.position);
    if (this.carriesFields) {
      if (this.position === 0 && this.type === Frame.Headers && this.flags & Flag.Padded) this.fragmentEnd -= bytes[at];
      const base = at - this.position;
      this.counter.follow(bytes, Math.max(at, base + this.fragmentStart), Math.min(end, base + this.fragmentEnd));
    }
    this.position += end - at;
    return end;
  }

  private endFrame(): void {
    if (this.carriesFields) {
      if ((this.flags & Flag.EndHeaders) === 0) return;
      this.blockLength = -1;
      this.events.onFieldBlock(this.stream, this.counter.count);
    }
    if (this.endsStream) this.events.onStreamEnd(this.stream);
  }
}

export function encodeFrame(type: Frame, flags: number, stream: number, payload: Buffer): Buffer {
  const head = Buffer.alloc(HEAD_LENGTH);
  head.writeUIntBE(payload.length, 0, 3);
  head[3] = type;
  head[4] = flags;
  head.writeUInt32BE(stream, 5);
  return Buffer.concat([head, payload]);
}

export function encodeGoAway(lastStream: number, code: number, text: string): Buffer {
  const payload = Buffer.concat([Buffer.alloc(8), Buffer.from(text)]);
  payload.writeUInt32BE(lastStream, 0);
  payload.writeUInt32BE(code, 4);
  return encodeFrame(Frame.GoAway, 0, 0, payload);
}

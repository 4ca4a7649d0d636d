import transport, { type ControlFrame } from "spdy-transport";
import { BlockInflater } from "./compression.js";
import { FIN, FRAME_HEAD_LENGTH, SpdyFrame, MAX_31_BITS, ProtocolError, VERSION } from "./protocol.js";

const ID_LENGTH = 4;
const SYN_STREAM_PREFIX = 10;
/** Room for a SETTINGS frame many times longer than one with every setting. */
const MAX_CONTROL_LENGTH = 1024;
/** What a block may gain by being compressed badly. */
const COMPRESSION_SLACK = 1024;
const SETTING_LENGTH = 8;
const INITIAL_WINDOW_SIZE = 7;
/** The flag of a setting that the client only hands back. */
const PERSISTED = 0x02;

export interface SpdyFrameEvents {
  /** At each frame's head. `id` is known only for DATA. */
  onFrame(type: SpdyFrame, id: number, length: number): void;
  /** A piece of a DATA frame, as soon as it comes. */
  onData(id: number, bytes: Buffer, isLast: boolean): void;
  /** The block is inflated, or null if it is over the limit. Nothing can be read after that. */
  onHeaderBlock(type: SpdyFrame, id: number, flags: number, block: Buffer | null): void;
  onInitialWindow(size: number): void;
  onControl(frame: ControlFrame): void;
}

/**
 * Cuts a client's bytes into frames. The engine's parser would buffer up to 16 MiB of any frame, so it is given only
 * whole, small ones. It also loses the FIN of HEADERS, and its place among persisted SETTINGS, so those are read here.
 */
export class FrameReader {
  private readonly parser = transport.protocol.spdy.parser.create({ isServer: true });
  private readonly inflater = new BlockInflater();
  private readonly head = Buffer.alloc(FRAME_HEAD_LENGTH);
  private headLength = 0;
  private type: SpdyFrame = SpdyFrame.Data;
  private id = 0;
  private flags = 0;
  private length = 0;
  private position = 0;
  /** Of a control frame that spans reads. */
  private payload: Buffer | null = null;
  private isOversized = false;
  private isStopped = false;

  constructor(
    private readonly events: SpdyFrameEvents,
    private readonly maxBlock: number,
  ) {}

  /** The stream that an unfinished SYN_STREAM is to open, or 0. */
  get openingStream(): number {
    const isKnown = this.type === SpdyFrame.SynStream && this.position >= ID_LENGTH;
    return isKnown && this.payload !== null ? this.payload.readUInt32BE(0) & MAX_31_BITS : 0;
  }

  stop(): void {
    this.isStopped = true;
  }

  /** Throws a `ProtocolError` at what is not SPDY. */
  read(bytes: Buffer): void {
    for (let at = 0; at < bytes.length && !this.isStopped;) {
      if (this.position < this.length) {
        const piece = bytes.subarray(at, at + this.length - this.position);
        at += piece.length;
        this.readPayload(piece);
      } else {
        this.head[this.headLength++] = bytes[at++];
        if (this.headLength === FRAME_HEAD_LENGTH) this.beginFrame();
      }
    }
  }

  private beginFrame(): void {
    const { head } = this;
    const isControl = head[0] >= 0x80;
    if (isControl && (head.readUInt16BE(0) & 0x7fff) !== VERSION) throw new ProtocolError("not version 3");
    this.headLength = this.position = 0;
    this.type = isControl ? head.readUInt16BE(2) : SpdyFrame.Data;
    this.id = isControl ? 0 : head.readUInt32BE(0);
    this.flags = head[4];
    this.length = head.readUIntBE(5, 3);
    if (this.type === SpdyFrame.SynReply) throw new ProtocolError("a reply from a client");
    if (!isControl && (this.id === 0 || this.flags > FIN)) throw new ProtocolError("malformed DATA");
    if (this.type === SpdyFrame.SynStream || this.type === SpdyFrame.Headers) {
      this.isOversized = this.length > this.maxBlock + COMPRESSION_SLACK;
      // Only the stream's id is waited for, to say whose head it was.
      if (this.isOversized) this.length = ID_LENGTH;
    } else if (isControl && isKnown(this.type) && this.length > MAX_CONTROL_LENGTH) {
      throw new ProtocolError("an oversized control frame");
    }
    this.events.onFrame(this.type, this.id, this.length);
    if (this.length === 0 && !this.isStopped) this.readPayload(head.subarray(0, 0));
  }

  private readPayload(piece: Buffer): void {
    const offset = this.position;
    const isWhole = (this.position += piece.length) === this.length;
    if (this.type === SpdyFrame.Data) return this.events.onData(this.id, piece, isWhole && this.flags === FIN);
    if (!isKnown(this.type)) return;
    if (offset > 0 || !isWhole) piece.copy((this.payload ??= Buffer.allocUnsafe(this.length)), offset);
    if (!isWhole) return;
    const payload = this.payload ?? piece;
    this.payload = null;
    if (this.type === SpdyFrame.SynStream) this.readBlock(payload, SYN_STREAM_PREFIX);
    else if (this.type === SpdyFrame.Headers) this.readBlock(payload, ID_LENGTH);
    else if (this.type === SpdyFrame.Settings) this.readSettings(payload);
    else this.readControl(payload);
  }

  private readBlock(payload: Buffer, prefix: number): void {
    if (payload.length < prefix && !this.isOversized) throw new ProtocolError("a header frame is cut short");
    const block = this.isOversized ? null : this.inflater.inflate(payload.subarray(prefix), this.maxBlock);
    if (block === null) this.stop();
    this.events.onHeaderBlock(this.type, payload.readUInt32BE(0) & MAX_31_BITS, this.flags, block);
  }

  private readSettings(payload: Buffer): void {
    if (payload.length < 4 || payload.length !== 4 + payload.readUInt32BE(0) * SETTING_LENGTH) {
      throw new ProtocolError("malformed SETTINGS");
    }
    for (let at = 4; at < payload.length; at += SETTING_LENGTH) {
      if (payload.readUIntBE(at + 1, 3) !== INITIAL_WINDOW_SIZE || payload[at] & PERSISTED) continue;
      const size = payload.readUInt32BE(at + 4);
      if (size > MAX_31_BITS) throw new ProtocolError("a window is too large");
      // Of repeats, the first counts.
      return this.events.onInitialWindow(size);
    }
  }

  private readControl(payload: Buffer): void {
    const { parser, type, flags } = this;
    if (payload.length !== (type === SpdyFrame.Ping ? 4 : 8))
      throw new ProtocolError("a control frame's length is wrong");
    parser.buffer.push(payload);
    const body = parser.buffer.clone(payload.length);
    parser.buffer.skip(payload.length);
    parser.onFrameBody({ control: true, type, flags }, body, (error, frame) => {
      if (error) throw new ProtocolError(error.message);
      this.events.onControl(frame);
    });
  }
}

/** Others are skipped, as the protocol asks. Among them is the engine's own, by which a client may claim an address. */
function isKnown(type: SpdyFrame): boolean {
  return (
    (type >= SpdyFrame.SynStream && type <= SpdyFrame.Settings) ||
    (type >= SpdyFrame.Ping && type <= SpdyFrame.WindowUpdate)
  );
}

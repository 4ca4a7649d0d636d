import { Role } from "../http/decoded-field.js";
import type { FieldSection } from "../http/field-section.js";
import type { FieldLines } from "../http/fields.js";
import type { ParseFailure, RequestHead } from "../http/message.js";
import { ConnectionError, ErrorCode, LimitError } from "../streams/errors.js";
import { newRequestSection, newTrailerSection, toRequest } from "../streams/heads.js";
import { STREAM_WINDOW } from "../streams/receive-window.js";
import {
  accountForUpload,
  type ServerLimits,
  type ServerOwner,
  type ServerSession,
} from "../streams/server-session.js";
import { CONNECTION_WINDOW, Session } from "../streams/session.js";
import { MAX_31_BITS } from "../streams/stream.js";
import { BlockInflater, storeBlock } from "./compression.js";
import { CONTROL, DEFAULT_WINDOW, FIN, FLAGS_AT, HEAD_LENGTH, INVALID_STREAM, UNIDIRECTIONAL } from "./frames.js";
import { goAwayStatus, resetStatus, SpdyFrame, SpdySetting, writeControl, writeDataHead } from "./frames.js";
import { decodeBlock, encodeBlock, encodeResponse } from "./header-block.js";

const PSEUDO_FIELDS = Role.Method | Role.Path | Role.Version | Role.Authority | Role.Scheme;
const ID_LENGTH = 4;
const SYN_STREAM_PREFIX = 10;
const SETTING_LENGTH = 8;
/** Room for a SETTINGS frame many times longer than one with every setting. */
const MAX_SETTINGS_LENGTH = 1024;
/** What a block may gain by being compressed badly. */
const COMPRESSION_SLACK = 1024;
/** A hundred bytes can inflate to milliseconds of work, so a block costs the allowance a frame more for each of these. */
const BYTES_GAINED_PER_FRAME = 16 * 1024;
const VALUES_PER_FRAME = 128;
/** The flag of a setting that the client only hands back. */
const PERSISTED = 0x02;
const FIXED_LENGTHS = new Map([
  [SpdyFrame.Reset, 8],
  [SpdyFrame.Ping, 4],
  [SpdyFrame.GoAway, 8],
  [SpdyFrame.WindowUpdate, 8],
]);

/** The router's end of a client's SPDY connection. */
export class SpdyServerSession extends Session implements ServerSession {
  unfinishedSection = 0;
  isGoingAway = false;
  private readonly inflater = new BlockInflater();
  private sections = 0;
  private blocksSent = 0;
  private lastStream = 0;
  private lastAccepted = 0;
  // The frame that is being read. Its id is known from its head only if it is DATA.
  private type = SpdyFrame.Data;
  private flags = 0;
  private id = 0;
  private isOversized = false;

  constructor(
    protected override readonly owner: ServerOwner,
    private readonly limits: ServerLimits,
    readonly protocol: "SPDY/3.1" | "SPDY/3",
  ) {
    super(owner, limits, HEAD_LENGTH, DEFAULT_WINDOW);
    const settings = [SpdySetting.MaxStreams, limits.streams, SpdySetting.InitialWindow, STREAM_WINDOW];
    writeControl(this.output, SpdyFrame.Settings, [settings.length / 2, ...settings]);
    this.sendWindowUpdate(0, CONNECTION_WINDOW - DEFAULT_WINDOW);
    if (protocol === "SPDY/3") this.sendWindow = Infinity;
  }

  // Receiving

  onFrameHead(bytes: Buffer, at: number): void {
    const length = bytes.readUIntBE(at + FLAGS_AT + 1, 3);
    this.flags = bytes[at + FLAGS_AT];
    if (bytes[at] < 0x80) return this.beginData(bytes.readUInt32BE(at), length);
    if (bytes.readUInt16BE(at) !== CONTROL) throw new ConnectionError("not version 3");
    const type: SpdyFrame = (this.type = bytes.readUInt16BE(at + 2));
    this.id = 0;
    this.allowance.spend(1);
    if (type === SpdyFrame.SynStream || type === SpdyFrame.Headers) return this.beginBlock(length);
    if (type === SpdyFrame.SynReply) throw new ConnectionError("a reply from a client");
    // Others are skipped, as the protocol asks.
    if (type !== SpdyFrame.Settings && !FIXED_LENGTHS.has(type)) return this.reader.stream(length);
    if (type === SpdyFrame.Settings ? length > MAX_SETTINGS_LENGTH : length !== FIXED_LENGTHS.get(type)) {
      throw new ConnectionError("a control frame's length is wrong");
    }
    this.reader.gather(length);
  }

  private beginData(id: number, length: number): void {
    if (id === 0 || this.flags > FIN) throw new ConnectionError("malformed DATA");
    this.type = SpdyFrame.Data;
    this.id = id;
    this.countReceived(length);
    accountForUpload(this.allowance, length, this.streams.has(id));
    if (id > this.lastStream) writeControl(this.output, SpdyFrame.Reset, [id, INVALID_STREAM]);
    this.reader.stream(length);
  }

  private beginBlock(length: number): void {
    this.unfinishedSection = ++this.sections;
    this.isOversized = length > this.limits.requestHead + COMPRESSION_SLACK;
    if (length < this.prefixLength) throw new ConnectionError("a header frame is cut short");
    // Of one that is too long, only the stream's id is waited for, to say whose head it was.
    this.reader.gather(this.isOversized ? ID_LENGTH : length);
  }

  private get prefixLength(): number {
    return this.type === SpdyFrame.SynStream ? SYN_STREAM_PREFIX : ID_LENGTH;
  }

  onPayload(bytes: Buffer, start: number, end: number, left: number): void {
    switch (this.type) {
      case SpdyFrame.Data:
        return this.streams.get(this.id)?.receiveData(bytes, start, end, 0, left === 0 && this.flags === FIN);
      case SpdyFrame.SynStream:
      case SpdyFrame.Headers:
        return this.readBlock(bytes, start, end);
      case SpdyFrame.Settings:
        return this.readSettings(bytes.subarray(start, end));
      case SpdyFrame.Reset:
        if (readId(bytes, start) === 0) throw new ConnectionError("a reset of no stream");
        return this.streams.get(readId(bytes, start))?.abort(ErrorCode.CANCEL, "peer");
      case SpdyFrame.Ping:
        // An even one would answer a ping of the router's.
        if (bytes[end - 1] % 2 === 1) writeControl(this.output, SpdyFrame.Ping, [bytes.readUInt32BE(start)]);
        return;
      case SpdyFrame.WindowUpdate:
        return this.onWindowUpdate(readId(bytes, start), readId(bytes, start + ID_LENGTH));
    }
  }

  private readBlock(bytes: Buffer, start: number, end: number): void {
    const id = (this.id = readId(bytes, start));
    const { requestHead } = this.limits;
    const block = this.isOversized ? null : this.inflater.inflate(bytes, start + this.prefixLength, end, requestHead);
    // Later heads cannot be inflated without this one, so the connection ends with it.
    if (block === null) throw new LimitError("limits.request_head");
    this.unfinishedSection = 0;
    const section = this.type === SpdyFrame.SynStream ? newRequestSection(this.limits) : newTrailerSection(requestHead);
    const values = decodeBlock(block, section);
    const gained = Math.max(0, block.length - (end - start));
    this.allowance.spend(Math.floor(gained / BYTES_GAINED_PER_FRAME + values / VALUES_PER_FRAME));
    if (this.type === SpdyFrame.SynStream) return this.accept(id, section);
    const stream = this.streams.get(id);
    if (stream?.hasReceivedEnd) stream.fail(ErrorCode.STREAM_CLOSED);
    else stream?.receiveFields(section, (this.flags & FIN) !== 0);
  }

  private accept(id: number, section: FieldSection): void {
    if (!this.isNew(id)) throw new ConnectionError("a stream's id is out of order");
    this.lastStream = id;
    if (this.flags & UNIDIRECTIONAL) return this.sendReset(id, ErrorCode.PROTOCOL_ERROR);
    const isPastLimit = this.streams.size >= this.limits.streams;
    if (isPastLimit) this.owner.onStreamLimit();
    if (isPastLimit || this.isGoingAway) return this.sendReset(id, ErrorCode.REFUSED_STREAM);
    this.lastAccepted = id;
    const stream = this.addStream(id);
    this.owner.onStream(stream);
    stream.receiveFields(section, (this.flags & FIN) !== 0);
  }

  private isNew(id: number): boolean {
    return id % 2 === 1 && id > this.lastStream;
  }

  readRequest(section: FieldSection, hasEnded: boolean): RequestHead | ParseFailure {
    if (section.failure !== null) return section.failure;
    if (section.pseudo !== PSEUDO_FIELDS) return "bad_start_line";
    if (section.protocol !== "HTTP/1.1" && section.protocol !== "HTTP/1.0") return "unsupported_version";
    const request = toRequest(section, this.protocol, hasEnded);
    // No 100 can be sent, so the body is owed from the start, and `timeouts.client` answers a client that waits.
    if (typeof request !== "string") request.expectsContinue = false;
    return request;
  }

  private readSettings(payload: Buffer): void {
    if (payload.length < 4 || payload.length !== 4 + payload.readUInt32BE(0) * SETTING_LENGTH) {
      throw new ConnectionError("malformed SETTINGS");
    }
    for (let at = 4; at < payload.length; at += SETTING_LENGTH) {
      const setting: SpdySetting = payload.readUIntBE(at + 1, 3);
      // Of repeats, the first counts.
      if (setting === SpdySetting.InitialWindow && !(payload[at] & PERSISTED)) {
        return this.setInitialWindow(payload.readUInt32BE(at + 4));
      }
    }
  }

  private onWindowUpdate(id: number, increment: number): void {
    const stream = this.streams.get(id);
    if (stream !== undefined) this.widenStream(stream, increment);
    else if (id === 0 && this.protocol === "SPDY/3.1") this.widenConnection(increment);
  }

  // Sending

  /** A stream has only one reply. */
  sendInterim(): void {}

  sendHead(id: number, status: number, reason: string, lines: FieldLines, length: number): void {
    this.sendBlock(SpdyFrame.SynReply, id, encodeResponse(status, reason, lines, length));
  }

  private sendBlock(type: SpdyFrame, id: number, block: Buffer): void {
    const stored = storeBlock(block, this.blocksSent++ === 0);
    writeControl(this.output, type, [id], stored.length);
    this.output.append(stored, 0, stored.length);
  }

  protected sendDataHead(id: number, length: number): void {
    writeDataHead(this.output, id, length, 0);
  }

  /** The FIN is always on DATA, because clients on `spdy-transport` overlook it on HEADERS. */
  sendEnd(id: number, trailers: FieldLines): void {
    if (trailers !== "") this.sendBlock(SpdyFrame.Headers, id, encodeBlock(trailers));
    if (trailers !== "" || !this.output.flagLatest(id, FIN)) writeDataHead(this.output, id, 0, FIN);
  }

  sendReset(id: number, code: ErrorCode): void {
    writeControl(this.output, SpdyFrame.Reset, [id, resetStatus(code)]);
  }

  sendWindowUpdate(id: number, increment: number): void {
    if (id !== 0 || this.protocol === "SPDY/3.1") writeControl(this.output, SpdyFrame.WindowUpdate, [id, increment]);
  }

  refuseUnfinished(status: number, reason: string, lines: FieldLines): void {
    const { held, heldLength, isInPayload } = this.reader;
    const id = isInPayload && held !== null && heldLength >= ID_LENGTH ? readId(held, 0) : this.id;
    if (this.unfinishedSection === 0 || this.type !== SpdyFrame.SynStream || !this.isNew(id) || this.isGoingAway)
      return;
    this.lastAccepted = id;
    this.sendHead(id, status, reason, lines, 0);
    this.sendEnd(id, "");
  }

  announceEnd(): void {
    this.sendGoAway(ErrorCode.NO_ERROR);
  }

  sendGoAway(code: ErrorCode): void {
    if (!this.isGoingAway) writeControl(this.output, SpdyFrame.GoAway, [this.lastAccepted, goAwayStatus(code)]);
    this.isGoingAway = true;
  }
}

function readId(bytes: Buffer, at: number): number {
  return bytes.readUInt32BE(at) & MAX_31_BITS;
}

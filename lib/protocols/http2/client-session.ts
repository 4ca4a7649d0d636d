import type { FieldSection } from "../http/field-section.js";
import type { FieldLines } from "../http/fields.js";
import { ConnectionError, ErrorCode, LimitError } from "../streams/errors.js";
import type { ByteSink } from "../streams/frame-output.js";
import { newResponseSection } from "../streams/heads.js";
import type { SessionLimits, SessionOwner } from "../streams/session.js";
import type { Stream } from "../streams/stream.js";
import { writeControl } from "./frame-writer.js";
import { DEFAULT_WINDOW, Flag, Frame, PREFACE, Setting } from "./frames.js";
import { HpackEncoder } from "./hpack-encoder.js";
import { Http2Session } from "./session.js";
import { windowShare } from "./window-share.js";

/** A response may take interim heads, a head, an empty end, trailers and a reset, and gRPC adds a ping and SETTINGS. */
const FRAMES_EARNED_PER_REQUEST = 8;
/** A longer head than the limit fails its own request alone, as long as its block is within this of the limit. */
const BLOCK_SLACK = 1024 * 1024;

export interface ClientLimits extends SessionLimits {
  responseHead: number;
}

export interface RequestLine {
  method: string;
  scheme: string;
  authority: string;
  path: string;
}

/** The router's end of an HTTP/2 connection to an app, which the requests of many clients share. */
export class Http2ClientSession extends Http2Session {
  /** How many streams may be open at once. 0 until the server's settings have come. */
  capacity = 0;
  /** The server has said that it does nothing with the streams after this one. */
  lastProcessed = Infinity;
  private peerCapacity = Infinity;
  private widestWindow = DEFAULT_WINDOW;
  /** Until the turn in which the server's settings came is over, the requests that waited for them are still joining. */
  private isFilling = true;
  private updatesOwed = 0;

  constructor(
    owner: SessionOwner,
    private readonly limits: ClientLimits,
  ) {
    super(owner, limits, new HpackEncoder(false));
    this.output.append(PREFACE, 0, PREFACE.length);
    this.greet(limits.responseHead, [[Setting.EnablePush, 0]]);
  }

  get isGreeted(): boolean {
    return this.hasPeerSettings;
  }

  /** A body would have to wait behind others, perhaps until the app gets round to reading them. */
  get isCongested(): boolean {
    return this.waiting.size > 0 || this.sendWindow < this.widestWindow / 4;
  }

  /** The caller must give the stream a handler. */
  request({ method, scheme, authority, path }: RequestLine, lines: FieldLines): Stream {
    const stream = this.addStream((this.lastStream += this.lastStream === 0 ? 1 : 2));
    const start = `:method: ${method}\r\n:scheme: ${scheme}\r\n:authority: ${authority}\r\n:path: ${path}\r\n`;
    this.sendFields(stream.id, start + lines, Flag.None);
    this.allowance.earn(FRAMES_EARNED_PER_REQUEST);
    return stream;
  }

  override roomFor(stream: Stream): number {
    const room = super.roomFor(stream);
    if (this.senders === 1 && !this.isFilling) return room;
    const held = Math.min(stream.unacknowledged, this.widestWindow - this.sendWindow);
    // A window wider than at first means that the app is reading. Cowboy then reopens nothing until nearly all is used.
    const asked = Math.min(room, stream.sendWindow - this.initialWindow);
    return Math.max(asked, windowShare(room, held, this.widestWindow));
  }

  override flush(sink: ByteSink): number {
    this.isFilling = !this.hasPeerSettings;
    return super.flush(sink);
  }

  protected override widenConnection(increment: number): void {
    this.widestWindow = Math.max(this.widestWindow, this.sendWindow + increment);
    super.widenConnection(increment);
  }

  /** Some servers open both windows for each read of the app's, however short. */
  override onWritten(count: number): void {
    this.updatesOwed += 2 * count;
    super.onWritten(count);
  }

  protected override costOf(type: Frame): number {
    if (type !== Frame.WindowUpdate || this.updatesOwed === 0) return 1;
    this.updatesOwed--;
    return 0;
  }

  protected override onSetting(setting: Setting, value: number): void {
    if (setting === Setting.MaxStreams) this.peerCapacity = value;
  }

  protected override readSettings(bytes: Buffer, start: number, end: number): void {
    super.readSettings(bytes, start, end);
    this.capacity = Math.min(this.peerCapacity, this.limits.streams);
  }

  protected override beginBlock(id: number): void {
    this.checkOpened(id);
    super.beginBlock(id);
  }

  protected checkBlockLength(length: number): void {
    if (length > this.limits.responseHead + BLOCK_SLACK) throw new LimitError("limits.response_head");
  }

  protected newSection(): FieldSection {
    return newResponseSection(this.limits.responseHead);
  }

  protected onSection(id: number, section: FieldSection, isLast: boolean): void {
    const stream = this.streams.get(id);
    if (stream?.hasReceivedEnd) stream.fail(ErrorCode.STREAM_CLOSED);
    else stream?.receiveFields(section, isLast);
  }

  /** An app may well stream a byte at a time, and go on for a while after its stream was cancelled. */
  protected onDataFrame(id: number, length: number): void {
    if (length === 0) this.allowance.spend(1);
    // One that is not reading earns nothing, or the replies to its pings could pile up without end.
    else if (!this.isLinkBlocked && this.streams.has(id)) this.allowance.earn(1);
  }

  sendGoAway(code: ErrorCode, text: string): void {
    writeControl(this.output, Frame.GoAway, Flag.None, 0, [0, code], text);
  }

  protected onGoAway(lastStream: number, code: ErrorCode): void {
    this.lastProcessed = Math.min(this.lastProcessed, lastStream);
    for (const stream of this.streams.values())
      if (stream.id > lastStream) stream.abort(ErrorCode.REFUSED_STREAM, "peer");
    if (code !== ErrorCode.NO_ERROR) throw new ConnectionError(`HTTP/2 error ${code}`, ErrorCode.NO_ERROR);
  }
}

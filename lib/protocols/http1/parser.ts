import { Fields, type FieldLines } from "../http/fields.js";
import { Byte, HEX, NOT_HEX, hasLineFeed, isBlank, isLineEnd, isText, skipText, skipToken } from "../http/grammar.js";
import { Field, identifyField } from "../http/known-fields.js";
import { foldedFramingField, isMendableFieldLine, isMendableStatusLine, mend } from "./mending.js";
import type { ParseFailure } from "../http/message.js";

export const enum Step {
  /** Every byte has been taken. */
  More,
  Head,
  /** A piece of the body, from `bodyStart` to `at`. */
  Body,
  End,
  /** Nothing more can be read from this connection. */
  Failure,
}

const enum State {
  BeforeHead,
  StartLine,
  Fields,
  Sized,
  UntilClose,
  ChunkStart,
  ChunkSize,
  ChunkBlank,
  ChunkExtension,
  ChunkSizeLF,
  ChunkData,
  ChunkDataCR,
  ChunkDataLF,
  Trailers,
  Complete,
  Failed,
}

/** A chunk's size and extensions. Nothing in use comes near it. */
const MAX_CHUNK_LINE = 16 * 1024;
/** So few bytes may not yet show whether a request is a HEAD. */
const SHORT_START = "HEAD".length;
const INCOMPLETE = -1;
const LONGEST_NAME_SHOWN = 64;
const NO_MARKS: number[] = [];

/**
 * Reads HTTP/1.1 messages (RFC 9112) from bytes, with no I/O. Call `next` with the same bytes, from `at` on, until it
 * returns `More`. The steps do not depend on how the bytes are cut, except that a body comes in other pieces.
 */
export abstract class Parser {
  at = 0;
  bodyStart = 0;
  /** Set with `End`. Fields that the router acts on have no say after the body, and are left out. */
  trailers: FieldLines = "";
  failure: ParseFailure = "bad_start_line";
  /** The name of the field that caused the failure, if one did. */
  failedField = "";
  /** Some message was malformed and has been mended, so its sender cannot be trusted to keep in step. */
  hasMended = false;

  private state = State.BeforeHead;
  /** Bytes left in the body or the chunk. */
  private left = 0;
  private chunkLineLength = 0;
  /** Bytes of empty lines before the head. */
  private padding = 0;

  // A head or a trailer section, read a whole line at a time. Offsets count from its first byte.
  private held: Buffer | null = null;
  private heldLength = 0;
  private scanned = 0;
  private fieldsStart = 0;
  private fieldCount = 0;
  private marks = NO_MARKS;
  private present = Field.None;
  private needsMending = false;

  constructor(
    private readonly maxHead: number,
    private readonly maxFields: number,
    private readonly mayMend = false,
  ) {}

  /** Whether the byte may be ignored before a message. */
  protected abstract isPadding(byte: number): boolean;
  protected abstract mayStartWith(byte: number): boolean;
  /** Returns where the next line starts, or -1 if the bytes do not start with a whole and valid line. */
  protected abstract scanStartLine(bytes: Buffer, start: number, end: number): number;
  /** Must call one of the `expect` methods, or return a failure. */
  protected abstract readHead(text: string, fields: Fields): ParseFailure | null;

  get isBetweenMessages(): boolean {
    return this.state === State.BeforeHead;
  }

  get endsAtClose(): boolean {
    return this.state === State.UntilClose;
  }

  /** How many of the next bytes are body, whatever they hold. */
  get bodyAhead(): number {
    return this.state === State.Sized || this.state === State.ChunkData ? this.left : 0;
  }

  /** Accounts for bytes of `bodyAhead` that went past the parser. */
  skip(count: number): void {
    this.left -= count;
    if (this.left === 0) this.state = this.state === State.Sized ? State.Complete : State.ChunkDataCR;
  }

  protected expectBytes(length: number): void {
    this.left = length;
    this.state = length > 0 ? State.Sized : State.Complete;
  }

  protected expectChunks(): void {
    this.state = State.ChunkStart;
  }

  protected expectClose(): void {
    this.state = State.UntilClose;
  }

  next(bytes: Buffer, start: number, end: number): Step {
    this.at = start;
    if (this.state === State.Complete) {
      this.state = State.BeforeHead;
      this.trailers = "";
      return Step.End;
    }
    if (this.state === State.Failed) return Step.Failure;
    if (start === end) return Step.More;
    switch (this.state) {
      case State.BeforeHead:
        return this.beginHead(bytes, start, end);
      case State.StartLine:
      case State.Fields:
      case State.Trailers:
        return this.readSection(bytes, start, end);
      case State.Sized:
      case State.ChunkData:
        this.bodyStart = start;
        this.at = end - start < this.left ? end : start + this.left;
        this.skip(this.at - start);
        return Step.Body;
      case State.UntilClose:
        this.bodyStart = start;
        this.at = end;
        return Step.Body;
      default:
        return this.readChunkFraming(bytes, start, end);
    }
  }

  private fail(failure: ParseFailure): Step {
    this.failure = failure;
    this.state = State.Failed;
    this.held = null;
    return Step.Failure;
  }

  private beginHead(bytes: Buffer, start: number, end: number): Step {
    for (; start < end && this.isPadding(bytes[start]); start++) {
      if (++this.padding > this.maxHead) return this.fail("head_too_large");
    }
    this.at = start;
    if (start === end) return Step.More;
    if (!this.mayStartWith(bytes[start])) return this.fail("bad_start_line");
    this.padding = 0;
    this.beginSection(State.StartLine);
    return this.readSection(bytes, start, end);
  }

  private beginSection(state: State): void {
    this.state = state;
    this.scanned = this.fieldsStart = this.fieldCount = 0;
    this.present = Field.None;
    this.needsMending = false;
    this.marks = [];
  }

  private readSection(bytes: Buffer, start: number, end: number): Step {
    const before = this.heldLength;
    end = Math.min(end, start + this.maxHead - before);
    // Nearly every head comes whole, and is read where it lies.
    const source = before === 0 ? bytes : this.hold(bytes, start, end);
    const base = before === 0 ? start : 0;
    const available = before + end - start;
    // Going over an unfinished line again for each new byte would let a dribbling client burn time.
    const isWorthScanning = before <= SHORT_START || hasLineFeed(bytes, start, end);
    const length = isWorthScanning ? this.scanLines(source, base, base + available) : INCOMPLETE;
    if (this.state === State.Failed) return Step.Failure;

    if (length === INCOMPLETE) {
      if (available === this.maxHead)
        return this.fail(this.state === State.StartLine ? "target_too_long" : "head_too_large");
      if (before === 0) this.hold(bytes, start, end);
      this.at = end;
      return Step.More;
    }
    this.at = start + length - before;
    this.held = null;
    this.heldLength = 0;
    if (this.needsMending) return this.mendSection(source.latin1Slice(base, base + length));
    return this.finishSection(length === 2 ? "" : source.latin1Slice(base, base + length - 2));
  }

  /** The mended text is read as strictly as any other. */
  private mendSection(section: string): Step {
    this.failedField = foldedFramingField(section) ?? "";
    if (this.failedField !== "") return this.fail("bad_framing");
    const text = mend(section);
    this.hasMended = true;
    this.beginSection(this.state === State.Trailers ? State.Trailers : State.StartLine);
    this.scanLines(Buffer.from(text, "latin1"), 0, text.length);
    return this.finishSection(text.slice(0, -2));
  }

  private hold(bytes: Buffer, start: number, end: number): Buffer {
    const length = this.heldLength + end - start;
    if (this.held === null || this.held.length < length) {
      const larger = Buffer.allocUnsafeSlow(Math.min(this.maxHead, Math.max(256, length * 2)));
      this.held?.copy(larger, 0, 0, this.heldLength);
      this.held = larger;
    }
    bytes.copy(this.held, this.heldLength, start, end);
    this.heldLength = length;
    return this.held;
  }

  /** Returns the section's length once its empty line has come. A line is judged only when it is whole. */
  private scanLines(bytes: Buffer, base: number, end: number): number {
    let at = base + this.scanned;
    if (this.state === State.StartLine) {
      const next = this.scanStartLine(bytes, at, end);
      at = next === INCOMPLETE ? this.passOddLine(bytes, base, at, end) : next;
      if (at === INCOMPLETE) return INCOMPLETE;
      this.fieldsStart = at - base;
      this.state = State.Fields;
    }
    while (!isLineEnd(bytes, at, end)) {
      const nameEnd = skipToken(bytes, at, end);
      const isNamed = nameEnd > at && nameEnd < end && bytes[nameEnd] === Byte.Colon;
      const lineEnd = isNamed ? skipText(bytes, nameEnd + 1, end) : end;
      if (!isLineEnd(bytes, lineEnd, end)) {
        this.scanned = at - base;
        const next = this.passOddLine(bytes, base, at, end);
        if (next === INCOMPLETE) return INCOMPLETE;
        if (next === at + 1) return next - base;
        at = next;
        continue;
      }
      if (++this.fieldCount > this.maxFields) {
        this.fail("too_many_fields");
        return INCOMPLETE;
      }
      const field = identifyField(bytes, at, nameEnd);
      if (field !== Field.None) {
        this.present |= field;
        this.marks.push(field, at - base, lineEnd + 2 - base);
      }
      at = lineEnd + 2;
    }
    return at + 2 - base;
  }

  /** For a line that is unfinished or not valid. Returns where the next starts, if it is whole and can be mended. */
  private passOddLine(bytes: Buffer, base: number, start: number, end: number): number {
    if (!hasLineFeed(bytes, start, end)) return INCOMPLETE;
    const line = bytes.latin1Slice(start, bytes.indexOf(Byte.LF, start) + 1);
    const isFirst = this.state === State.StartLine;
    const followsField = start - base > this.fieldsStart;
    this.needsMending =
      this.mayMend && (isFirst ? isMendableStatusLine(line) : isMendableFieldLine(line, followsField));
    if (this.needsMending) return start + line.length;
    if (!isFirst) this.failedField = line.slice(0, Math.min(skipToken(bytes, start, end) - start, LONGEST_NAME_SHOWN));
    this.fail(isFirst ? "bad_start_line" : "bad_field");
    return INCOMPLETE;
  }

  private finishSection(text: string): Step {
    const fields = new Fields(text, this.fieldsStart, text.length, this.marks, this.present);
    this.marks = NO_MARKS;
    if (this.state === State.Trailers) {
      this.trailers = fields.without(Field.Guarded);
      this.state = State.BeforeHead;
      return Step.End;
    }
    const failure = this.readHead(text, fields);
    return failure === null ? Step.Head : this.fail(failure);
  }

  private readChunkFraming(bytes: Buffer, start: number, end: number): Step {
    while (start < end && this.state !== State.ChunkData && this.state !== State.Trailers) {
      const byte = bytes[start++];
      const isAllowed = (this.mayMend && this.mendChunkLineEnd(byte)) || this.takeChunkByte(byte);
      if (!isAllowed || ++this.chunkLineLength > MAX_CHUNK_LINE) return this.fail("bad_chunk");
    }
    return this.next(bytes, start, end);
  }

  /** Takes a line's end that follows padding, or lacks its CR. Returns whether the byte was one. */
  private mendChunkLineEnd(byte: number): boolean {
    const { state } = this;
    const isInSizeLine = state >= State.ChunkSize && state <= State.ChunkExtension;
    const isBareLF = byte === Byte.LF && (isInSizeLine || state === State.ChunkDataCR);
    if (!isBareLF && !(byte === Byte.CR && state === State.ChunkBlank)) return false;
    this.hasMended = true;
    this.state = isInSizeLine ? State.ChunkSizeLF : State.ChunkDataLF;
    return !isBareLF || this.takeChunkByte(byte);
  }

  /** Returns whether the byte is allowed here. */
  private takeChunkByte(byte: number): boolean {
    switch (this.state) {
      case State.ChunkStart:
        this.left = HEX[byte];
        this.chunkLineLength = 0;
        this.state = State.ChunkSize;
        return HEX[byte] !== NOT_HEX;
      case State.ChunkSize:
        if (HEX[byte] !== NOT_HEX) return (this.left = this.left * 16 + HEX[byte]) <= Number.MAX_SAFE_INTEGER;
        this.state = byte === Byte.CR ? State.ChunkSizeLF : State.ChunkBlank;
        return byte === Byte.CR || this.takeChunkByte(byte);
      case State.ChunkBlank:
        if (byte === Byte.Semicolon) this.state = State.ChunkExtension;
        return byte === Byte.Semicolon || isBlank(byte);
      case State.ChunkExtension:
        if (byte === Byte.CR) this.state = State.ChunkSizeLF;
        return byte === Byte.CR || isText(byte);
      case State.ChunkSizeLF:
        if (this.left === 0) this.beginSection(State.Trailers);
        else this.state = State.ChunkData;
        return byte === Byte.LF;
      case State.ChunkDataCR:
        this.chunkLineLength = 0;
        this.state = State.ChunkDataLF;
        return byte === Byte.CR;
      default:
        this.state = State.ChunkStart;
        return byte === Byte.LF;
    }
  }
}

import { NO_FIELDS, type Fields } from "../http/fields.js";
import { connectionOptions, declaredLength, keepsAlive, lengthDespiteConflict } from "./framing.js";
import { Byte, VERSION_LENGTH, isDigit, isLineEnd, readVersion, skipText } from "../http/grammar.js";
import { Field } from "../http/known-fields.js";
import { BodyLength, type ParseFailure, type ResponseHead } from "../http/message.js";
import { Parser } from "./parser.js";

const STATUS_START = VERSION_LENGTH + 1;
const STATUS_END = STATUS_START + 3;
const BOTH_FRAMING_FIELDS = "Content-Length and Transfer-Encoding";

const NO_RESPONSE: ResponseHead = {
  status: 0,
  reason: "",
  fields: NO_FIELDS,
  hopByHop: [],
  bodyLength: BodyLength.None,
  hasBody: false,
  mayHaveTrailers: false,
  keepAlive: false,
};

/** An interim response is a message of its own, with a head and an end. */
export class ResponseParser extends Parser {
  /** Set it for each request: an answer to HEAD has no body, whatever its fields say. */
  answersHead = false;
  private head = NO_RESPONSE;
  private status = 0;
  private reasonEnd = 0;
  private version = 0;

  constructor(maxHead: number) {
    super(maxHead, maxHead, true);
  }

  /** After `Step.Head`, once. */
  takeHead(): ResponseHead {
    const { head } = this;
    this.head = NO_RESPONSE;
    return head;
  }

  protected isPadding(): boolean {
    return false;
  }

  protected mayStartWith(byte: number): boolean {
    return byte === "H".charCodeAt(0);
  }

  protected scanStartLine(bytes: Buffer, start: number, end: number): number {
    const statusEnd = start + STATUS_END;
    const lineEnd = skipText(bytes, statusEnd, end);
    if (!isLineEnd(bytes, lineEnd, end) || bytes[start + VERSION_LENGTH] !== Byte.Space) return -1;
    if (lineEnd > statusEnd && bytes[statusEnd] !== Byte.Space) return -1;
    this.status = 0;
    for (let at = start + STATUS_START; at < statusEnd; at++) {
      if (!isDigit(bytes[at])) return -1;
      this.status = this.status * 10 + bytes[at] - Byte.Zero;
    }
    this.reasonEnd = lineEnd - start;
    this.version = readVersion(bytes, start);
    return this.version >= 10 && this.version <= 19 && this.status >= 100 ? lineEnd + 2 : -1;
  }

  protected readHead(text: string, fields: Fields): ParseFailure | null {
    const { status } = this;
    const isHttp10 = this.version === 10;
    const isCoded = fields.has(Field.TransferEncoding);
    const hasConflict = isCoded && fields.has(Field.ContentLength);
    const declared = hasConflict ? lengthDespiteConflict(fields, isHttp10) : declaredLength(fields, isHttp10);
    if (typeof declared === "string") {
      this.failedField = hasConflict ? BOTH_FRAMING_FIELDS : isCoded ? "Transfer-Encoding" : "Content-Length";
      return declared;
    }
    if (hasConflict) this.hasMended = true;
    const options = connectionOptions(fields);
    const neverHasBody = status < 200 || status === 204;
    const hasBody = !neverHasBody && status !== 304 && !this.answersHead;
    const endsAtClose = hasBody && declared === BodyLength.None;
    // A backend that gives a length where no body belongs may send that body after all.
    const mayStray = (status < 200 || (!hasBody && !this.answersHead)) && fields.has(Field.Framing) && declared !== 0;

    let bodyLength = endsAtClose ? BodyLength.Unknown : declared;
    if (neverHasBody || (!hasBody && declared === BodyLength.Unknown)) bodyLength = BodyLength.None;
    this.head = {
      status,
      reason: text.slice(STATUS_END + 1, this.reasonEnd),
      fields,
      hopByHop: options.others,
      bodyLength,
      hasBody,
      mayHaveTrailers: hasBody && declared === BodyLength.Unknown,
      keepAlive: keepsAlive(options, isHttp10) && !endsAtClose && !mayStray,
    };
    if (endsAtClose) this.expectClose();
    else if (bodyLength === BodyLength.Unknown) this.expectChunks();
    else this.expectBytes(hasBody ? bodyLength : 0);
    return null;
  }
}

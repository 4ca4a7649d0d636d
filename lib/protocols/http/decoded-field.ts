// One field of a multiplexed protocol. It is checked once, however often a compression table repeats it.
import { Byte, isBlank, skipTarget, skipText, skipToken, TOKEN } from "./grammar.js";
import { Field, identifyField } from "./known-fields.js";

/** The pseudo-fields are a bit each. */
export const enum Role {
  Plain = 0,
  Method = 1 << 0,
  Scheme = 1 << 1,
  Authority = 1 << 2,
  Path = 1 << 3,
  Protocol = 1 << 4,
  Status = 1 << 5,
  /** SPDY's alone. */
  Version = 1 << 6,
  Pseudo = (1 << 7) - 1,
  Host = 1 << 7,
  Cookie = 1 << 8,
  Invalid = 1 << 9,
}

const ROLES = new Map<string, Role>([
  [":method", Role.Method],
  [":scheme", Role.Scheme],
  [":authority", Role.Authority],
  [":path", Role.Path],
  [":protocol", Role.Protocol],
  [":status", Role.Status],
  [":version", Role.Version],
  ["host", Role.Host],
  ["cookie", Role.Cookie],
  // RFC 9113 §8.2.2
  ...["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"].map(
    (name) => [name, Role.Invalid] as const,
  ),
]);

export class FieldName {
  readonly text: string;
  readonly role: Role;
  readonly known: Field;

  constructor(bytes: Buffer, start: number, end: number) {
    let at = start;
    while (at < end && bytes[at] !== 0 && TOKEN[bytes[at]] === bytes[at]) at++;
    this.text = bytes.latin1Slice(start, end);
    this.role = ROLES.get(this.text) ?? (at === end && end > start ? Role.Plain : Role.Invalid);
    this.known = this.role === Role.Plain ? identifyField(bytes, start, end) : Field.None;
  }

  static of(text: string): FieldName {
    return new FieldName(Buffer.from(text, "latin1"), 0, text.length);
  }
}

/** The colon, the space and the CRLF. */
export const LINE_OVERHEAD = 4;
/** Up to this, a line is put together as bytes, which makes one flat string of it. */
const scratch = Buffer.allocUnsafeSlow(512);

export class DecodedField {
  /** A plain field's whole line, as HTTP/1.1 has it. Of any other, the value. */
  readonly text: string;
  readonly isValid: boolean;
  /** Of the name and the value. */
  readonly length: number;

  constructor(
    readonly name: FieldName,
    bytes: Buffer,
    start: number,
    end: number,
  ) {
    this.length = name.text.length + end - start;
    this.isValid = isValidValue(name.role, bytes, start, end);
    this.text = name.role === Role.Plain ? lineOf(name.text, bytes, start, end) : bytes.latin1Slice(start, end);
  }

  static of(name: string, value: string): DecodedField {
    return new DecodedField(FieldName.of(name), Buffer.from(value, "latin1"), 0, value.length);
  }
}

/** RFC 9113 §8.2.1, narrowed to what HTTP/1.1 can carry. */
function isValidValue(role: Role, bytes: Buffer, start: number, end: number): boolean {
  if (role === Role.Invalid) return false;
  if (start === end) return (role & (Role.Pseudo & ~Role.Authority)) === 0;
  if (role === Role.Path) return skipTarget(bytes, start, end) === end;
  if (role === Role.Method) return skipToken(bytes, start, end) === end;
  return skipText(bytes, start, end) === end && !isBlank(bytes[start]) && !isBlank(bytes[end - 1]);
}

function lineOf(name: string, bytes: Buffer, start: number, end: number): string {
  if (name.length + end - start + LINE_OVERHEAD > scratch.length)
    return `${name}: ${bytes.latin1Slice(start, end)}\r\n`;
  let at = 0;
  for (; at < name.length; at++) scratch[at] = name.charCodeAt(at);
  scratch[at++] = Byte.Colon;
  scratch[at++] = Byte.Space;
  while (start < end) scratch[at++] = bytes[start++];
  scratch[at++] = Byte.CR;
  scratch[at++] = Byte.LF;
  return scratch.latin1Slice(0, at);
}

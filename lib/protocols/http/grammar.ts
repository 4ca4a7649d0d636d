// The byte classes of RFC 9110 §5.6.2 and §5.5, and of RFC 9112 §3.2.

export const enum Byte {
  Tab = 0x09,
  LF = 0x0a,
  CR = 0x0d,
  Space = 0x20,
  Slash = 0x2f,
  Zero = 0x30,
  Nine = 0x39,
  Colon = 0x3a,
  Semicolon = 0x3b,
}

function tabulate(classify: (character: string) => number): Uint8Array {
  return Uint8Array.from({ length: 256 }, (_, byte) => classify(String.fromCharCode(byte)));
}

/** A token's byte in lower case, or 0 for any other. */
export const TOKEN = tabulate((c) => (/[!#$%&'*+.^_`|~0-9a-zA-Z-]/.test(c) ? c.toLowerCase().charCodeAt(0) : 0));
const TEXT = tabulate((c) => Number(/[\t\x20-\x7e\x80-\xff]/.test(c)));
/** A fragment has no place in a target, and servers differ on where the path before one ends. */
const TARGET = tabulate((c) => Number(/[\x21\x22\x24-\x7e\x80-\xff]/.test(c)));
export const NOT_HEX = 0xff;
export const HEX = tabulate((c) => (/[0-9a-fA-F]/.test(c) ? parseInt(c, 16) : NOT_HEX));

/** Narrower than RFC 3986, to the names that DNS can hold. Two `Host` fields, joined by a comma, fail it too. */
export const AUTHORITY = /^(?:[\w.~-]*|\[[\da-fA-F:.]+\])(?::\d*)?$/;

export function skipToken(bytes: Uint8Array, at: number, end: number): number {
  while (at < end && TOKEN[bytes[at]] !== 0) at++;
  return at;
}

let viewed: Uint8Array = new Uint8Array(0);
let words = new DataView(viewed.buffer);

/** 0 if four bytes are all printable ASCII. One of the sums sets the high bit of the lowest that is not. */
function unprintable(view: DataView, at: number): number {
  const word = view.getInt32(at, true);
  return ((word - 0x20202020) | (word + 0x01010101)) & 0x80808080;
}

export function skipText(bytes: Uint8Array, at: number, end: number): number {
  if (bytes !== viewed) words = new DataView((viewed = bytes).buffer, bytes.byteOffset, bytes.length);
  const view = words;
  while (at + 8 <= end && (unprintable(view, at) | unprintable(view, at + 4)) === 0) at += 8;
  if (at + 4 <= end && unprintable(view, at) === 0) at += 4;
  while (at < end && TEXT[bytes[at]] !== 0) at++;
  return at;
}

export function skipTarget(bytes: Uint8Array, at: number, end: number): number {
  while (at < end && TARGET[bytes[at]] !== 0) at++;
  return at;
}

export function isText(byte: number): boolean {
  return TEXT[byte] !== 0;
}

export function isBlank(byte: number): boolean {
  return byte === Byte.Space || byte === Byte.Tab;
}

export function isDigit(byte: number): boolean {
  return byte >= Byte.Zero && byte <= Byte.Nine;
}

export function isLineEnd(bytes: Uint8Array, at: number, end: number): boolean {
  return at + 1 < end && bytes[at] === Byte.CR && bytes[at + 1] === Byte.LF;
}

export function hasLineFeed(bytes: Uint8Array, at: number, end: number): boolean {
  while (at < end && bytes[at] !== Byte.LF) at++;
  return at < end;
}

export const VERSION_LENGTH = "HTTP/1.1".length;

/** Reads `HTTP/x.y` as the number xy, or -1. The eight bytes must be there. */
export function readVersion(bytes: Uint8Array, at: number): number {
  const isNamed = bytes[at] === 0x48 && bytes[at + 1] === 0x54 && bytes[at + 2] === 0x54 && bytes[at + 3] === 0x50;
  const major = bytes[at + 5];
  const minor = bytes[at + 7];
  const isNumbered = bytes[at + 4] === Byte.Slash && isDigit(major) && bytes[at + 6] === 0x2e && isDigit(minor);
  return isNamed && isNumbered ? (major - Byte.Zero) * 10 + minor - Byte.Zero : -1;
}

/** Not `trim`, which would also take 0xA0 off the end of a UTF-8 sequence. */
export function sliceTrimmed(text: string, start: number, end: number): string {
  while (start < end && isBlank(text.charCodeAt(start))) start++;
  while (end > start && isBlank(text.charCodeAt(end - 1))) end--;
  return text.slice(start, end);
}

/** The members of a comma-separated list, empty ones included. */
export function splitList(value: string): string[] {
  return value.split(",").map((member) => sliceTrimmed(member, 0, member.length));
}

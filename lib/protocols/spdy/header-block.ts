// A header block is a count, then names and values, each after its length. NULs part the values of a repeated field.
// The engine's own code for it reads bytes as UTF-8, drops some repeats, and keeps fields in a plain object.
import { forEachField, type FieldLines } from "../http/fields.js";
import type { ParseFailure } from "../http/message.js";
import { findField, type HeadLimits, type RawFields } from "../http1/translate.js";

const LENGTH_SIZE = 4;
/** The colon, the space and the CRLF. */
const LINE_OVERHEAD = 4;

/** `pseudoFields` are the ones that the block must have, and the only ones that it may. */
export function decodeBlock(
  block: Buffer,
  pseudoFields: readonly string[],
  limits: HeadLimits,
): RawFields | ParseFailure {
  const texts = readTexts(block);
  if (texts === null) return "bad_field";
  const names = new Set<string>();
  const raw: string[] = [];
  let size = 0;
  for (let at = 0; at < texts.length; at += 2) {
    const name = texts[at];
    const values = texts[at + 1].split("\0");
    const isPseudo = name.startsWith(":");
    if (names.has(name) || (isPseudo && !pseudoFields.includes(name))) return "bad_field";
    if (values.length > 1 && (isPseudo || values.includes(""))) return "bad_field";
    names.add(name);
    // A long name with many values is small here, and huge once each has its line.
    if (!isPseudo) size += texts[at + 1].length + values.length * (name.length + LINE_OVERHEAD - 1);
    if (size > limits.requestHead) return "head_too_large";
    for (const value of values) raw.push(name === ":host" ? ":authority" : name, value);
  }
  return pseudoFields.every((name) => names.has(name)) ? raw : "bad_start_line";
}

/** Also of a block that `decodeBlock` refuses. */
export function methodIn(block: Buffer): string | undefined {
  return findField(readTexts(block) ?? [], ":method");
}

/** Null unless they fill the block exactly. */
function readTexts(block: Buffer): string[] | null {
  const texts: string[] = [];
  let at = LENGTH_SIZE;
  while (at + LENGTH_SIZE <= block.length) {
    const start = at + LENGTH_SIZE;
    at = start + block.readUInt32BE(at);
    if (at <= block.length) texts.push(block.latin1Slice(start, at));
  }
  return at === block.length && texts.length === block.readUInt32BE(0) * 2 ? texts : null;
}

export function encodeBlock(lines: FieldLines, fields = new Map<string, string>()): Buffer {
  forEachField(lines, (name, value) => {
    const earlier = fields.get(name);
    // An empty value cannot stand among others, and adds nothing to a list.
    fields.set(name, earlier && value ? `${earlier}\0${value}` : earlier || value);
  });
  let size = LENGTH_SIZE;
  for (const [name, value] of fields) size += 2 * LENGTH_SIZE + name.length + value.length;
  const block = Buffer.allocUnsafe(size);
  let at = block.writeUInt32BE(fields.size, 0);
  for (const field of fields) {
    for (const text of field) {
      at = block.writeUInt32BE(text.length, at);
      at += block.write(text, at, "latin1");
    }
  }
  return block;
}

/** `length` is negative if it is not known. */
export function encodeResponse(status: number, reason: string, lines: FieldLines, length: number): Buffer {
  const fields = new Map<string, string>();
  fields.set(":status", reason === "" ? String(status) : `${status} ${reason}`).set(":version", "HTTP/1.1");
  if (length >= 0) fields.set("content-length", String(length));
  return encodeBlock(lines, fields);
}

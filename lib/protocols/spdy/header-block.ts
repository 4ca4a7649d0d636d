// A header block is a count, then names and values, each after its length. NULs part the values of a repeated field.
import { DecodedField, FieldName, Role } from "../http/decoded-field.js";
import type { FieldSection } from "../http/field-section.js";
import { forEachField, type FieldLines } from "../http/fields.js";
import { isBlank } from "../http/grammar.js";

const LENGTH_SIZE = 4;
const AUTHORITY = FieldName.of(":authority");

/** Returns where the text at `at` ends, which is past the block if it does not fit. */
function textEnd(block: Buffer, at: number): number {
  return at + LENGTH_SIZE > block.length ? Infinity : at + LENGTH_SIZE + block.readUInt32BE(at);
}

/** Returns how many values it read. */
export function decodeBlock(block: Buffer, section: FieldSection): number {
  const names = new Set<string>();
  let [at, count] = [LENGTH_SIZE, 0];
  for (let left = block.length < at ? 0 : block.readUInt32BE(0); left > 0; left--) {
    const nameEnd = textEnd(block, at);
    const valueEnd = textEnd(block, nameEnd);
    if (valueEnd > block.length) {
      section.fail("bad_field");
      break;
    }
    const name = new FieldName(block, at + LENGTH_SIZE, nameEnd);
    if (names.has(name.text) || name.role === Role.Authority) section.fail("bad_field");
    names.add(name.text);
    count += addValues(section, name.text === ":host" ? AUTHORITY : name, block, nameEnd + LENGTH_SIZE, valueEnd);
    at = valueEnd;
  }
  if (at !== block.length) section.fail("bad_field");
  return count;
}

function addValues(section: FieldSection, name: FieldName, block: Buffer, first: number, last: number): number {
  // A pseudo-field is no list, and its blanks are part of it.
  if (name.role & Role.Pseudo) {
    section.add(new DecodedField(name, block, first, last));
    return 1;
  }
  let count = 0;
  for (let next = first; next <= last && (next === first || section.failure === null); next++, count++) {
    let start = next;
    while (next < last && block[next] !== 0) next++;
    let end = next;
    if (start === end && first < last) section.fail("bad_field");
    while (start < end && isBlank(block[start])) start++;
    while (start < end && isBlank(block[end - 1])) end--;
    section.add(new DecodedField(name, block, start, end));
  }
  return count;
}

/** `fields` are pseudo-fields, to which the lines are added. */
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
  for (const [name, value] of fields) at = writeText(block, writeText(block, at, name), value);
  return block;
}

function writeText(block: Buffer, at: number, text: string): number {
  at = block.writeUInt32BE(text.length, at);
  for (let index = 0; index < text.length; index++) block[at++] = text.charCodeAt(index);
  return at;
}

/** `length` is negative if it is not known. */
export function encodeResponse(status: number, reason: string, lines: FieldLines, length: number): Buffer {
  const fields = new Map<string, string>();
  fields.set(":status", reason === "" ? String(status) : `${status} ${reason}`).set(":version", "HTTP/1.1");
  if (length >= 0) fields.set("content-length", String(length));
  return encodeBlock(lines, fields);
}

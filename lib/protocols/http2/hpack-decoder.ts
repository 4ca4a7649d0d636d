import { DecodedField, FieldName } from "../http/decoded-field.js";
import { ConnectionError, ErrorCode } from "../streams/errors.js";
import { decodeHuffman, MAX_EXPANSION } from "./huffman.js";
import { DEFAULT_TABLE_SIZE, ENTRY_OVERHEAD, STATIC_TABLE } from "./static-table.js";

const STATIC_FIELDS = STATIC_TABLE.map(([name, value]) => DecodedField.of(name, value));
/** Four bytes after the prefix hold more than any length or index that can be valid. */
const MAX_INTEGER_SHIFT = 21;

/** The block that is being read, and its latest string. Decoding never waits, so all connections share these. */
const cursor = { at: 0, end: 0 };
const string: { bytes: Buffer; start: number; end: number } = { bytes: Buffer.alloc(0), start: 0, end: 0 };
let scratch = Buffer.allocUnsafeSlow(1024);

function invalid(what: string): ConnectionError {
  return new ConnectionError(`a field block has ${what}`, ErrorCode.COMPRESSION_ERROR);
}

/** RFC 7541 §5.1. `mask` covers the prefix. */
function readInteger(bytes: Buffer, mask: number): number {
  if (cursor.at === cursor.end) throw invalid("an unfinished field");
  let value = bytes[cursor.at++] & mask;
  if (value < mask) return value;
  for (let shift = 0; shift <= MAX_INTEGER_SHIFT && cursor.at < cursor.end; shift += 7) {
    const byte = bytes[cursor.at++];
    value += (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw invalid("a bad integer");
}

function readString(bytes: Buffer): void {
  const first = cursor.at;
  const length = readInteger(bytes, 0x7f);
  if (length > cursor.end - cursor.at) throw invalid("an unfinished field");
  string.bytes = bytes;
  string.start = cursor.at;
  string.end = cursor.at += length;
  if (bytes[first] < 0x80) return;
  if (scratch.length <= length * MAX_EXPANSION) scratch = Buffer.allocUnsafeSlow(length * 2);
  string.end = decodeHuffman(bytes, string.start, string.end, scratch);
  string.start = 0;
  string.bytes = scratch;
  if (string.end < 0) throw invalid("a bad Huffman code");
}

/** RFC 7541. An entry that a block refers to costs the same whatever its length, so no block is costly to decode. */
export class HpackDecoder {
  /** Oldest first. */
  private readonly entries: DecodedField[] = [];
  private size = 0;
  private capacity = DEFAULT_TABLE_SIZE;

  /** Throws a `ConnectionError` at what is not HPACK. */
  decode(bytes: Buffer, start: number, end: number, section: { add(field: DecodedField): void }): void {
    cursor.at = start;
    cursor.end = end;
    while (cursor.at < end && bytes[cursor.at] >> 5 === 1) this.resize(readInteger(bytes, 0x1f));
    while (cursor.at < end) {
      const first = bytes[cursor.at];
      if (first >= 0x80) section.add(this.entryAt(readInteger(bytes, 0x7f)));
      else if (first >= 0x40) section.add(this.insert(this.readLiteral(bytes, 0x3f)));
      else if (first < 0x20) section.add(this.readLiteral(bytes, 0x0f));
      else throw invalid("a table size after a field");
    }
  }

  private readLiteral(bytes: Buffer, mask: number): DecodedField {
    const index = readInteger(bytes, mask);
    if (index === 0) readString(bytes);
    const name = index === 0 ? new FieldName(string.bytes, string.start, string.end) : this.entryAt(index).name;
    readString(bytes);
    return new DecodedField(name, string.bytes, string.start, string.end);
  }

  private entryAt(index: number): DecodedField {
    if (index > 0 && index <= STATIC_FIELDS.length) return STATIC_FIELDS[index - 1];
    const place = this.entries.length + STATIC_FIELDS.length - index;
    if (index === 0 || place < 0) throw invalid("an index that is not in the table");
    return this.entries[place];
  }

  private insert(field: DecodedField): DecodedField {
    this.entries.push(field);
    this.size += field.length + ENTRY_OVERHEAD;
    this.evict();
    return field;
  }

  private resize(capacity: number): void {
    if (capacity > DEFAULT_TABLE_SIZE) throw invalid("a table size past the limit");
    this.capacity = capacity;
    this.evict();
  }

  private evict(): void {
    while (this.size > this.capacity) this.size -= (this.entries.shift() as DecodedField).length + ENTRY_OVERHEAD;
  }
}

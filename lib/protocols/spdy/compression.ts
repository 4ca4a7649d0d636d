// The header blocks that go one way on a connection are one zlib stream, flushed after each block.
import { Z_BUF_ERROR, Z_NEED_DICT, Z_OK, Z_SYNC_FLUSH, ZStream } from "pako";
import { zlibInflate, zlibInflateInit, zlibInflateSetDictionary } from "pako";
import dictionaries from "spdy-transport/lib/spdy-transport/protocol/spdy/dictionary.js";
import { ConnectionError } from "../streams/errors.js";

/** RFC 1950 §2.2: deflate, with a preset dictionary, and that dictionary's checksum. */
const STREAM_HEAD = Buffer.from("7820e3c6a7c2", "hex");
const STORED_HEAD_LENGTH = 5;
const MAX_STORED = 0xffff;
const NOTHING = Buffer.alloc(0);

let plain = NOTHING;

/** Node's zlib keeps a stream's state only between asynchronous calls, and setting it up for each block costs 40 µs. */
export class BlockInflater {
  private readonly zlib = new ZStream();

  constructor() {
    zlibInflateInit(this.zlib);
  }

  /** The result is valid until the next call on any inflater. Null if it would come to more than `limit` bytes. */
  inflate(bytes: Buffer, start: number, end: number, limit: number): Buffer | null {
    const { zlib } = this;
    if (plain.length <= limit) plain = Buffer.allocUnsafeSlow(limit + 1);
    zlib.input = bytes;
    zlib.next_in = start;
    zlib.avail_in = end - start;
    zlib.output = plain;
    zlib.next_out = 0;
    zlib.avail_out = limit + 1;
    let status = zlibInflate(zlib, Z_SYNC_FLUSH);
    if (status === Z_NEED_DICT && zlibInflateSetDictionary(zlib, dictionaries[3]) === Z_OK) {
      status = zlibInflate(zlib, Z_SYNC_FLUSH);
    }
    // An idle connection must not keep its last read in memory.
    zlib.input = NOTHING;
    if (status !== Z_OK && status !== Z_BUF_ERROR) throw new ConnectionError("a header block does not inflate");
    return zlib.next_out > limit ? null : plain.subarray(0, zlib.next_out);
  }
}

/** Blocks go out stored (RFC 1951 §3.2.4): their compressed size would give cookies away, as in CRIME. */
export function storeBlock(block: Buffer, isFirst: boolean): Buffer {
  const start = isFirst ? STREAM_HEAD.length : 0;
  const heads = Math.ceil(block.length / MAX_STORED) + 1;
  const stored = Buffer.allocUnsafe(start + heads * STORED_HEAD_LENGTH + block.length);
  if (isFirst) STREAM_HEAD.copy(stored);
  // The last piece is empty, as a flush ends.
  for (let [at, from] = [start, 0]; at < stored.length;) {
    const length = Math.min(block.length - from, MAX_STORED);
    at = stored.writeUInt16LE(length ^ MAX_STORED, stored.writeUInt16LE(length, stored.writeUInt8(0, at)));
    at += block.copy(stored, at, from, (from += length));
  }
  return stored;
}

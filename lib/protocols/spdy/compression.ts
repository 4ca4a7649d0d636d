// The header blocks that go one way on a connection are one zlib stream, flushed after each block.
import { constants, inflateRawSync } from "node:zlib";
import dictionaries from "spdy-transport/lib/spdy-transport/protocol/spdy/dictionary.js";
import { ConnectionError } from "../streams/errors.js";

const DICTIONARY = dictionaries[3];
/** RFC 1950 §2.2: deflate, with a preset dictionary, and that dictionary's checksum. */
const STREAM_HEAD = Buffer.from("7820e3c6a7c2", "hex");
const DEFLATE = 8;
const HAS_DICTIONARY = 0x20;
/** A flush ends with an empty stored block, whose last four bytes are these. */
const FLUSH_MARK = 0x0000ffff;
const STORED_HEAD_LENGTH = 5;
const MAX_STORED = 0xffff;
const NOTHING = Buffer.alloc(0);

/**
 * After a flush, all that an inflater knows is its latest output. Keeping just that lets each block be inflated in one
 * synchronous, bounded call, and no zlib context outlives the call.
 */
export class BlockInflater {
  private history: Buffer = NOTHING;
  private windowSize = 0;

  /** Null if it would come to more than `limit` bytes. */
  inflate(block: Buffer, limit: number): Buffer | null {
    if (this.windowSize === 0) block = this.readStreamHead(block);
    if (block.length < STORED_HEAD_LENGTH || block.readUInt32BE(block.length - 4) !== FLUSH_MARK) {
      throw new ConnectionError("a header block was not flushed");
    }
    let plain: Buffer;
    try {
      const options = { finishFlush: constants.Z_SYNC_FLUSH, chunkSize: 2048, maxOutputLength: limit };
      plain = inflateRawSync(block, { dictionary: this.history, ...options });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE") return null;
      throw new ConnectionError("a header block does not inflate");
    }
    this.history = Buffer.concat([this.history, plain.subarray(-this.windowSize)]).subarray(-this.windowSize);
    return plain;
  }

  /** Returns what follows it. */
  private readStreamHead(block: Buffer): Buffer {
    const isZlib = block.length >= STREAM_HEAD.length && (block[0] & 0x8f) === DEFLATE;
    if (!isZlib || block.readUInt16BE(0) % 31 !== 0) throw new ConnectionError("a header block is not zlib");
    this.windowSize = 256 << (block[0] >> 4);
    if ((block[1] & HAS_DICTIONARY) === 0) return block.subarray(2);
    if (block.readUInt32BE(2) !== STREAM_HEAD.readUInt32BE(2))
      throw new ConnectionError("the dictionary is not SPDY's");
    this.history = DICTIONARY;
    return block.subarray(STREAM_HEAD.length);
  }
}

/** Blocks go out stored (RFC 1951 §3.2.4): their compressed size would give cookies away, as in CRIME. */
export function storeBlock(plain: Buffer, isFirst: boolean): Buffer {
  const pieces: Buffer[] = isFirst ? [STREAM_HEAD] : [];
  for (let at = 0; at < plain.length; at += MAX_STORED) {
    const piece = plain.subarray(at, at + MAX_STORED);
    pieces.push(storedHead(piece.length), piece);
  }
  pieces.push(storedHead(0));
  return Buffer.concat(pieces);
}

function storedHead(length: number): Buffer {
  const head = Buffer.allocUnsafe(STORED_HEAD_LENGTH);
  head[0] = 0;
  head.writeUInt16LE(length, 1);
  head.writeUInt16LE(length ^ MAX_STORED, 3);
  return head;
}

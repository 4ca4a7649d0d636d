import { createCipheriv, createHash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";

export const KB = 1024;
export const MB = 1024 * KB;

/** On and beside the sizes of TLS records and of usual buffers. */
const PIECE_SIZES = [1, 16 * KB - 1, 7, 64 * KB + 1, 1000, 16 * KB, MB + 3, 2, 64 * KB, 300 * KB];
const STALL = 300;

/** Bytes that never repeat, so that a lost, doubled or misplaced piece changes the digest. The same on every run. */
export class Payload {
  length = 0;
  #cipher;
  #hash = createHash("sha1");

  constructor(seed = 0) {
    this.#cipher = createCipheriv("aes-128-ctr", Buffer.alloc(16, seed), Buffer.alloc(16));
  }

  next(length) {
    const piece = this.#cipher.update(Buffer.alloc(length));
    this.length += length;
    this.#hash.update(piece);
    return piece;
  }

  /** Of all that was handed out. Compare it with `summarize`. */
  get summary() {
    return { length: this.length, digest: this.#hash.copy().digest("hex") };
  }

  /** Writes `total` bytes in uneven pieces, as fast as they are taken. */
  async pour(total, write) {
    for (let turn = 0; this.length < total; turn++) {
      const size = Math.min(PIECE_SIZES[turn % PIECE_SIZES.length], total - this.length);
      if (!(await write(this.next(size)))) break;
    }
    return this.summary;
  }

  /** Writes until a write is not taken, and returns true; or returns false if `limit` bytes were all taken. */
  async pourUntilStalled(limit, write) {
    while (this.length < limit) {
      // Back-pressure is the absence of an event. A slow machine can only make this stop early, and pass.
      let timer;
      const stall = new Promise((resolve) => (timer = setTimeout(resolve, STALL, "stalled")));
      const outcome = await Promise.race([write(this.next(256 * KB)), stall]);
      clearTimeout(timer);
      if (outcome === "stalled") return true;
      if (!outcome) throw new Error("the connection ended while it was being filled");
      await nextTurn();
    }
    return false;
  }
}

/** Writes until a write fails or `limit` is met. Others get a turn between writes, or many floods at once would make them seconds late. */
export async function flood(write, limit = 400 * MB) {
  const piece = Buffer.alloc(256 * KB);
  for (let sent = 0; sent < limit && (await write(piece)); sent += piece.length) await nextTurn();
}

/** The length and digest of the pieces that `next` gives until it gives null. */
export async function summarize(next) {
  const hash = createHash("sha1");
  let length = 0;
  for (let piece; (piece = await next()); length += piece.length) hash.update(piece);
  return { length, digest: hash.digest("hex") };
}

export function noise(length, seed) {
  return new Payload(seed).next(length).toString("latin1");
}

import { randomFillSync } from "node:crypto";

const [KEY_0, KEY_1] = randomFillSync(new Int32Array(2));
const FINAL_ROUNDS = 3;

/** A text is often looked up in two maps, or read and then written. */
let lastText = "";
let lastHash = halfSipHash("", 8);

/** 32 bits. The key is drawn for each process, so nobody who chooses the texts can make them collide. */
export function keyedHash(text: string): number {
  if (text !== lastText) lastHash = halfSipHash((lastText = text), 8);
  return lastHash;
}

/** The rounds of HalfSipHash-1-3. It takes a character for 8 bits, and starts again with 16 if one is wider. */
function halfSipHash(text: string, bits: 8 | 16): number {
  const { length } = text;
  const last = (length * bits) >> 5;
  let at = 0;
  let seen = 0;
  let v0 = KEY_0;
  let v1 = KEY_1 ^ bits;
  let v2 = KEY_0 ^ 0x6c796765;
  let v3 = KEY_1 ^ 0x74656462;
  for (let round = 0; round <= last + FINAL_ROUNDS; round++) {
    let word = round === last ? length << 24 : 0;
    for (let shift = 0; shift < 32 && at < length; shift += bits) {
      const code = text.charCodeAt(at++);
      word |= code << shift;
      seen |= code;
    }
    if (round === last + 1) v2 ^= 0xff;
    v3 ^= word;
    v0 = (v0 + v1) | 0;
    v1 = ((v1 << 5) | (v1 >>> 27)) ^ v0;
    v0 = (v0 << 16) | (v0 >>> 16);
    v2 = (v2 + v3) | 0;
    v3 = ((v3 << 8) | (v3 >>> 24)) ^ v2;
    v0 = (v0 + v3) | 0;
    v3 = ((v3 << 7) | (v3 >>> 25)) ^ v0;
    v2 = (v2 + v1) | 0;
    v1 = ((v1 << 13) | (v1 >>> 19)) ^ v2;
    v2 = (v2 << 16) | (v2 >>> 16);
    v0 ^= word;
  }
  return seen >> bits === 0 ? v1 ^ v3 : halfSipHash(text, 16);
}

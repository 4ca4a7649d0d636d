import { randomFillSync } from "node:crypto";

const [KEY_0, KEY_1] = randomFillSync(new Int32Array(2));
const FINAL_ROUNDS = 3;

/**
 * 32 bits from the rounds of HalfSipHash-1-3, two code units to a word. The key is drawn for each process, so nobody
 * who chooses the texts can make them collide.
 */
export function keyedHash(text: string): number {
  const { length } = text;
  const last = length >> 1;
  let v0 = KEY_0;
  let v1 = KEY_1;
  let v2 = KEY_0 ^ 0x6c796765;
  let v3 = KEY_1 ^ 0x74656462;
  for (let round = 0; round <= last + FINAL_ROUNDS; round++) {
    let word = 0;
    if (round < last) word = text.charCodeAt(2 * round) | (text.charCodeAt(2 * round + 1) << 16);
    else if (round === last) word = (length << 16) | (length & 1 ? text.charCodeAt(length - 1) : 0);
    else if (round === last + 1) v2 ^= 0xff;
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
  return v1 ^ v3;
}

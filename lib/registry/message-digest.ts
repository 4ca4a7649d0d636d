import crypto from "node:crypto";
import type { Announcement } from "./announcement.js";

/** 128 bits, as signed words. */
export type Digest = [number, number, number, number];

/** Some publishers put the time in each heartbeat. The router does not read it. */
const STAMP_NAME = 'endpoint_updated_at_ns":';
const STAMP = Buffer.from(`"${STAMP_NAME}`);
const SALT_BYTES = 16;
const LONGEST_MESSAGE = 64 * 1024;
const [ZERO, ONE, NINE] = Buffer.from("019");

/** The salt keeps a publisher from filling one bucket of the index. */
const input = crypto.randomFillSync(Buffer.allocUnsafeSlow(SALT_BYTES + LONGEST_MESSAGE), 0, SALT_BYTES);

/** Node has `hash`, which allocates far less, from 20.12 on. */
const sha256: (bytes: Uint8Array) => string = Object.hasOwn(crypto, "hash")
  ? (bytes) => crypto.hash("sha256", bytes, "binary")
  : (bytes) => crypto.createHash("sha256").update(bytes).digest("binary");

/** The same for two messages only if they differ in nothing but the digits of their time stamp. Null for a huge one. */
export function digestOf(body: Buffer): Digest | null {
  if (body.length > LONGEST_MESSAGE) return null;
  input.set(body, SALT_BYTES);
  const digits = body.indexOf(STAMP) + STAMP.length;
  let length = body.length;
  if (digits >= STAMP.length && body[digits] >= ONE && body[digits] <= NINE) {
    let end = digits;
    while (body[end] >= ZERO && body[end] <= NINE) end++;
    input[SALT_BYTES + digits] = ONE;
    input.copyWithin(SALT_BYTES + digits + 1, SALT_BYTES + end, SALT_BYTES + length);
    length -= end - digits - 1;
  }
  const hash = sha256(new Uint8Array(input.buffer, 0, SALT_BYTES + length));
  return [wordAt(hash, 0), wordAt(hash, 4), wordAt(hash, 8), wordAt(hash, 12)];
}

/** False if the digits that the digest leaves out may be those of a tag. */
export function isCoveredByDigest({ registration }: Announcement): boolean {
  return !registration.tags.includes(STAMP_NAME);
}

function wordAt(bytes: string, at: number): number {
  const low = bytes.charCodeAt(at) | (bytes.charCodeAt(at + 1) << 8);
  return low | (bytes.charCodeAt(at + 2) << 16) | (bytes.charCodeAt(at + 3) << 24);
}

import { randomFillSync } from "node:crypto";

const BATCH = 256;
const LENGTH = 36;
const DIGITS = Buffer.from("0123456789abcdef");
/** Where each of a UUID's sixteen bytes stands in its text. */
const PLACES = Uint8Array.of(0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34);

const random = Buffer.alloc(BATCH * 16);
const text = Buffer.alloc(BATCH * LENGTH, "-");
let batch = "";
let used = 0;

/** A version 4 UUID. `randomUUID` builds each from twenty strings, which every head would then have to walk. */
export function nextRequestId(): string {
  if (used === batch.length) refill();
  return batch.slice(used, (used += LENGTH));
}

function refill(): void {
  randomFillSync(random);
  spell();
  batch = text.latin1Slice(0, text.length);
  used = 0;
}

/** Apart from `refill`, or V8 compiles the loop before it has seen what follows, and discards it at every exit. */
function spell(): void {
  for (let id = 0; id < BATCH; id++) {
    const from = id * 16;
    random[from + 6] = (random[from + 6] & 0x0f) | 0x40;
    random[from + 8] = (random[from + 8] & 0x3f) | 0x80;
    for (let index = 0; index < 16; index++) {
      const at = id * LENGTH + PLACES[index];
      text[at] = DIGITS[random[from + index] >> 4];
      text[at + 1] = DIGITS[random[from + index] & 0x0f];
    }
  }
}

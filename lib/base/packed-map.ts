import { keyedHash } from "./keyed-hash.js";

/** A record's place is its page's number and its offset there, in 16 bits each. No page has the number 0. */
const PAGE_BYTES = 1 << 16;
const MAX_PAGES = 1 << 16;
/** A longer record has a page to itself. */
const LONGEST_SHARED = PAGE_BYTES / 8;
/** A page with less than this share in use is emptied into the newest. */
const SPARSE = 0.75;

/** A record is the key's hash, the value's length, the key's length (doubled, plus 1 if it is UTF-16), the key and the value. */
const VALUE_LENGTH_AT = 4;
const KEY_LENGTH_AT = 8;
const KEY_AT = 10;
export const MAX_PACKED_KEY_LENGTH = 0x3fff;

/** The index grows and shrinks one shard at a time. The top bits of a hash choose the shard. */
const SHARD_BITS = 8;
const FEWEST_SLOTS = 8;
const NO_SLOTS = new Uint32Array(1);
const NO_TAGS = new Uint8Array(1);
const NO_BYTES = Buffer.alloc(0);
const BEYOND_LATIN1 = /[\u0100-\uffff]/;

class Page {
  /** How far it has been written, and how much of that is still in the map. */
  end = 0;
  used = 0;
  constructor(
    readonly number: number,
    readonly bytes: Buffer,
  ) {}
}

const NO_PAGE = new Page(0, NO_BYTES);

/**
 * A map from strings to bytes or text, outside V8's heap: an entry costs about 18 bytes more than its key and value, and
 * gives the collector nothing to trace. No call moves more than one page of records and one shard of the index.
 */
export class PackedMap {
  private pages = [NO_PAGE];
  private freeNumbers: number[] = [];
  private readonly sparse = new Set<Page>();
  private newest = NO_PAGE;
  /** The last page to be emptied, so that steady change allocates nothing. */
  private spare: Buffer | null = null;
  /** Open addressing with linear probing. A slot holds a record's place, or 0. */
  private readonly shards = new Array<Uint32Array>(1 << SHARD_BITS).fill(NO_SLOTS);
  /** For each slot, eight more bits of its hash, so that a search reads few records but the one that it wants. */
  private readonly tags = new Array<Uint8Array>(1 << SHARD_BITS).fill(NO_TAGS);
  private readonly counts = new Uint32Array(1 << SHARD_BITS);
  private count = 0;

  get size(): number {
    return this.count;
  }

  /** The memory that it holds. */
  get byteLength(): number {
    const parts = [...this.pages.map((page) => page.bytes), ...this.shards, ...this.tags, this.spare ?? NO_BYTES];
    return parts.reduce((sum, part) => sum + part.byteLength, 0);
  }

  has(key: string): boolean {
    return this.placeOf(key) !== 0;
  }

  /** A view, valid until the next `set`, `delete` or `clear`. Writing to it changes the value. */
  get(key: string): Buffer | undefined {
    const place = this.placeOf(key);
    if (place === 0) return undefined;
    const { bytes } = this.pages[place >>> 16];
    return bytes.subarray(valueStart(bytes, place & 0xffff), recordEnd(bytes, place & 0xffff));
  }

  getText(key: string): string | undefined {
    const place = this.placeOf(key);
    if (place === 0) return undefined;
    const { bytes } = this.pages[place >>> 16];
    return bytes.toString("utf8", valueStart(bytes, place & 0xffff), recordEnd(bytes, place & 0xffff));
  }

  /** Copies the value, and stores text as UTF-8. Returns whether the key is new. */
  set(key: string, value: Uint8Array | string): boolean {
    if (key.length > MAX_PACKED_KEY_LENGTH) throw new RangeError(`A key has over ${MAX_PACKED_KEY_LENGTH} characters.`);
    const hash = keyedHash(key);
    const shard = hash >>> (32 - SHARD_BITS);
    if ((this.counts[shard] + 1) * 5 > this.shards[shard].length * 4) this.resize(shard);
    const slots = this.shards[shard];
    const slot = this.slotOf(slots, key, hash);
    const former = slots[slot];
    const length = typeof value === "string" ? Buffer.byteLength(value) : value.length;
    const fits =
      former !== 0 && this.pages[former >>> 16].bytes.readUInt32LE((former & 0xffff) + VALUE_LENGTH_AT) === length;
    const place = fits ? former : (slots[slot] = this.addRecord(key, hash, length));
    const { bytes } = this.pages[place >>> 16];
    if (typeof value === "string") bytes.write(value, valueStart(bytes, place & 0xffff), length);
    else bytes.set(value, valueStart(bytes, place & 0xffff));
    if (former === 0) {
      this.tags[shard][slot] = tagOf(hash);
      this.counts[shard]++;
      this.count++;
    } else if (!fits) this.release(former);
    this.compact();
    return former === 0;
  }

  delete(key: string): boolean {
    const hash = keyedHash(key);
    const shard = hash >>> (32 - SHARD_BITS);
    const slots = this.shards[shard];
    const slot = this.slotOf(slots, key, hash);
    if (slots[slot] === 0) return false;
    this.release(slots[slot]);
    this.vacate(slots, this.tags[shard], slot);
    this.count--;
    if (--this.counts[shard] * 8 < slots.length && slots.length > FEWEST_SLOTS) this.resize(shard);
    this.compact();
    return true;
  }

  clear(): void {
    this.pages = [NO_PAGE];
    this.freeNumbers = [];
    this.sparse.clear();
    this.newest = NO_PAGE;
    this.spare = null;
    this.shards.fill(NO_SLOTS);
    this.tags.fill(NO_TAGS);
    this.counts.fill(0);
    this.count = 0;
  }

  /**
   * In no order. The map may change meanwhile: a key that stays comes exactly once, none comes twice, and none comes
   * while it is deleted.
   */
  *keys(): Generator<string, void> {
    for (let shard = 0; shard < this.shards.length; shard++) {
      const keys: string[] = [];
      for (const place of this.shards[shard]) {
        if (place !== 0) keys.push(keyAt(this.pages[place >>> 16].bytes, place & 0xffff));
      }
      for (const key of keys) if (this.has(key)) yield key;
    }
  }

  private placeOf(key: string): number {
    if (this.count === 0) return 0;
    const hash = keyedHash(key);
    const slots = this.shards[hash >>> (32 - SHARD_BITS)];
    return slots[this.slotOf(slots, key, hash)];
  }

  /** The key's slot, or the empty one where it would go. */
  private slotOf(slots: Uint32Array, key: string, hash: number): number {
    const mask = slots.length - 1;
    const tags = this.tags[hash >>> (32 - SHARD_BITS)];
    for (let slot = hash & mask; ; slot = (slot + 1) & mask) {
      const place = slots[slot];
      if (place === 0) return slot;
      if (tags[slot] === tagOf(hash) && hasKey(this.pages[place >>> 16].bytes, place & 0xffff, key)) return slot;
    }
  }

  private hashAt(place: number): number {
    return this.pages[place >>> 16].bytes.readInt32LE(place & 0xffff);
  }

  /** Moves back the entries that had to pass this slot, so that no search stops short of them. */
  private vacate(slots: Uint32Array, tags: Uint8Array, slot: number): void {
    const mask = slots.length - 1;
    for (let next = (slot + 1) & mask; slots[next] !== 0; next = (next + 1) & mask) {
      if (((next - this.hashAt(slots[next])) & mask) < ((next - slot) & mask)) continue;
      slots[slot] = slots[next];
      tags[slot] = tags[next];
      slot = next;
    }
    slots[slot] = 0;
  }

  private resize(shard: number): void {
    let length = FEWEST_SLOTS;
    while (length < this.counts[shard] * 2) length *= 2;
    const slots = new Uint32Array(length);
    const tags = (this.tags[shard] = new Uint8Array(length));
    for (const place of this.shards[shard]) {
      if (place === 0) continue;
      const hash = this.hashAt(place);
      let slot = hash & (length - 1);
      while (slots[slot] !== 0) slot = (slot + 1) & (length - 1);
      slots[slot] = place;
      tags[slot] = tagOf(hash);
    }
    this.shards[shard] = slots;
  }

  /** Writes all but the value. */
  private addRecord(key: string, hash: number, valueLength: number): number {
    const isWide = BEYOND_LATIN1.test(key);
    const keyBytes = isWide ? key.length * 2 : key.length;
    const place = this.allocate(KEY_AT + keyBytes + valueLength);
    const { bytes } = this.pages[place >>> 16];
    const at = place & 0xffff;
    bytes.writeInt32LE(hash, at);
    bytes.writeUInt32LE(valueLength, at + VALUE_LENGTH_AT);
    bytes.writeUInt16LE(keyBytes * 2 + (isWide ? 1 : 0), at + KEY_LENGTH_AT);
    if (isWide) bytes.write(key, at + KEY_AT, "utf16le");
    else for (let index = 0; index < keyBytes; index++) bytes[at + KEY_AT + index] = key.charCodeAt(index);
    return place;
  }

  private allocate(length: number): number {
    let page = this.newest;
    if (length > LONGEST_SHARED) page = this.addPage(Buffer.allocUnsafeSlow(length));
    else if (page.end + length > page.bytes.length) {
      if (page.used < page.end * SPARSE) this.sparse.add(page);
      page = this.newest = this.addPage(this.spare ?? Buffer.allocUnsafeSlow(PAGE_BYTES));
      this.spare = null;
    }
    const place = page.number * PAGE_BYTES + page.end;
    page.end += length;
    page.used += length;
    return place;
  }

  private addPage(bytes: Buffer): Page {
    const number = this.freeNumbers.pop() ?? this.pages.length;
    if (number === MAX_PAGES) throw new RangeError(`A packed map has no more than ${MAX_PAGES} pages.`);
    return (this.pages[number] = new Page(number, bytes));
  }

  private release(place: number): void {
    const page = this.pages[place >>> 16];
    page.used -= recordEnd(page.bytes, place & 0xffff) - (place & 0xffff);
    if (page === this.newest) return;
    if (page.used === 0) this.dropPage(page);
    else if (page.used < page.end * SPARSE) this.sparse.add(page);
  }

  private dropPage(page: Page): void {
    this.sparse.delete(page);
    this.pages[page.number] = NO_PAGE;
    this.freeNumbers.push(page.number);
    if (page.bytes.length === PAGE_BYTES) this.spare = page.bytes;
  }

  /** Empties one sparse page, if there is one. A record is still in the map if the index leads to its place. */
  private compact(): void {
    if (this.sparse.size === 0) return;
    const [page] = this.sparse;
    const { bytes } = page;
    for (let at = 0, end: number; at < page.end; at = end) {
      end = recordEnd(bytes, at);
      const hash = bytes.readInt32LE(at);
      const slots = this.shards[hash >>> (32 - SHARD_BITS)];
      const mask = slots.length - 1;
      let slot = hash & mask;
      while (slots[slot] !== 0 && slots[slot] !== page.number * PAGE_BYTES + at) slot = (slot + 1) & mask;
      if (slots[slot] === 0) continue;
      const place = (slots[slot] = this.allocate(end - at));
      bytes.copy(this.pages[place >>> 16].bytes, place & 0xffff, at, end);
    }
    this.dropPage(page);
  }
}

function tagOf(hash: number): number {
  return (hash >> 16) & 0xff;
}

function valueStart(bytes: Buffer, at: number): number {
  return at + KEY_AT + (bytes.readUInt16LE(at + KEY_LENGTH_AT) >> 1);
}

function recordEnd(bytes: Buffer, at: number): number {
  return valueStart(bytes, at) + bytes.readUInt32LE(at + VALUE_LENGTH_AT);
}

function keyAt(bytes: Buffer, at: number): string {
  return bytes.toString(bytes[at + KEY_LENGTH_AT] & 1 ? "utf16le" : "latin1", at + KEY_AT, valueStart(bytes, at));
}

function hasKey(bytes: Buffer, at: number, key: string): boolean {
  if (bytes[at + KEY_LENGTH_AT] & 1) return keyAt(bytes, at) === key;
  if (bytes.readUInt16LE(at + KEY_LENGTH_AT) !== key.length * 2) return false;
  for (let index = 0; index < key.length; index++)
    if (bytes[at + KEY_AT + index] !== key.charCodeAt(index)) return false;
  return true;
}

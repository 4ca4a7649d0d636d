import { Column } from "./column.js";
import { Ids } from "./ids.js";

/** A record's place is its page's number and its offset there. A record is its id, its length, and UTF-8. */
const PAGE_BYTES = 1 << 16;
const HEAD_BYTES = 8;
/** A longer record has a page to itself. */
const LONGEST_SHARED = PAGE_BYTES / 8;
/** A page with less than this share in use is emptied into the newest. */
const SPARSE = 0.7;

interface Page {
  readonly number: number;
  readonly bytes: Buffer;
  /** How far it has been written, and how much of that is still in use. */
  end: number;
  used: number;
}

/**
 * Texts outside V8's heap, each under an id that lasts while it has a use. An id leads straight to its bytes, with no
 * hash and no search. A text must have no lone surrogate.
 */
export class TextStore {
  readonly ids = new Ids();
  private readonly uses = new Column();
  private readonly places = new Column(Float64Array);
  private readonly pageNumbers = new Ids();
  private readonly pages: (Page | undefined)[] = [undefined];
  private newest: Page | null = null;

  /** The memory that its pages take. */
  get byteLength(): number {
    return this.pages.reduce((sum, page) => sum + (page?.bytes.length ?? 0), 0);
  }

  /** Empty if the id is free. */
  textOf(id: number): string {
    const place = this.places.get(id);
    const bytes = this.pageOf(place)?.bytes;
    const at = place % PAGE_BYTES;
    return bytes?.toString("utf8", at + HEAD_BYTES, at + bytes.readUInt32LE(at + 4)) ?? "";
  }

  /** The id has one use. */
  add(text: string): number {
    const id = this.ids.take();
    const length = HEAD_BYTES + Buffer.byteLength(text);
    const { bytes, end } = this.allocate(id, length);
    bytes.writeUInt32LE(id, end - length);
    bytes.writeUInt32LE(length, end - length + 4);
    // Where each character takes one byte, a plain copy does what the encoder would, and far sooner.
    bytes.write(text, end - length + HEAD_BYTES, length === HEAD_BYTES + text.length ? "latin1" : "utf8");
    return this.retain(id);
  }

  retain(id: number): number {
    this.uses.add(id, 1);
    return id;
  }

  /** True if that was its last use. An id that is free stays so. */
  release(id: number): boolean {
    const place = this.places.get(id);
    const page = this.pageOf(place);
    if (!page || this.uses.add(id, -1) > 0) return false;
    page.used -= page.bytes.readUInt32LE((place % PAGE_BYTES) + 4);
    this.places.set(id, 0);
    this.ids.free(id);
    if (page !== this.newest) this.emptyIfSparse(page);
    return true;
  }

  private pageOf(place: number): Page | undefined {
    return this.pages[Math.floor(place / PAGE_BYTES)];
  }

  /** The record is the last `length` bytes before the page's `end`. */
  private allocate(id: number, length: number): Page {
    const page = length > LONGEST_SHARED ? this.addPage(length) : this.pageWithRoom(length);
    this.places.set(id, page.number * PAGE_BYTES + page.end);
    page.end += length;
    page.used += length;
    return page;
  }

  private pageWithRoom(length: number): Page {
    const full = this.newest;
    if (full && full.end + length <= PAGE_BYTES) return full;
    const page = (this.newest = this.addPage(PAGE_BYTES));
    // What a sparse page holds leaves room for any shared record.
    if (full) this.emptyIfSparse(full);
    return page;
  }

  private addPage(length: number): Page {
    const number = this.pageNumbers.take();
    return (this.pages[number] = { number, bytes: Buffer.allocUnsafeSlow(length), end: 0, used: 0 });
  }

  private emptyIfSparse(page: Page): void {
    const { number, bytes } = page;
    if (page.used >= page.end * SPARSE) return;
    for (let at = 0, length: number; at < page.end; at += length) {
      const id = bytes.readUInt32LE(at);
      length = bytes.readUInt32LE(at + 4);
      if (this.places.get(id) !== number * PAGE_BYTES + at) continue;
      const target = this.allocate(id, length);
      bytes.copy(target.bytes, target.end - length, at, at + length);
    }
    this.pages[number] = undefined;
    this.pageNumbers.free(number);
  }
}

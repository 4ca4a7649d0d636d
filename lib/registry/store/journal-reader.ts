import { closeSync, fstatSync, openSync, readSync, statSync } from "node:fs";
import { parseJson } from "../../base/json.js";
import { MB, reportProgress } from "../../base/progress.js";
import { Checksum } from "./checksum.js";
import { readEntry } from "./journal-lines.js";
import type { JournalEntry } from "../journal-entry.js";
import { isFormat } from "./stored-format.js";

export const FORMAT = { format: "router2g-table", version: 1 };
const PIECE_LENGTH = 64 * 1024;
/** Health checks are answered while a long journal is replayed. */
const LINES_PER_TURN = 100;

/** Whether the name has gone, or leads to another file than the one that is open. */
export function isReplaced(file: string, fd: number): boolean {
  return statSync(file, { throwIfNoEntry: false })?.ino !== fstatSync(fd).ino;
}

/** Reads a journal that may still be growing. It holds the file open, and so can tell when another takes its name. */
export class JournalReader {
  /** The bytes of the whole lines that have been read. */
  offset = 0;
  lines = 0;
  damagedLines = 0;
  /** Of the bytes up to `offset`. */
  readonly checksum = new Checksum();
  private readonly fd: number;
  private readonly buffer = Buffer.allocUnsafeSlow(PIECE_LENGTH);

  constructor(private readonly file: string) {
    this.fd = openSync(file, "r");
  }

  /** In milliseconds since 1970. */
  get modifiedAt(): number {
    return Math.floor(fstatSync(this.fd).mtimeMs);
  }

  get isReplaced(): boolean {
    return isReplaced(this.file, this.fd);
  }

  /** False if this is no journal. Throws `Failure` if it is of a newer format. */
  readHeader(): boolean {
    const piece = this.read(PIECE_LENGTH);
    this.consume(piece, piece.indexOf("\n") + 1);
    return isFormat(parseJson(piece.toString("utf8", 0, this.offset)), FORMAT, this.file);
  }

  /** Replays what has not been read yet, but for a last line that has no end. */
  async replay(apply: (entry: JournalEntry) => void): Promise<void> {
    const { size } = fstatSync(this.fd);
    const step = this.lines === 0 ? "loading the saved routes" : "loading what was saved meanwhile";
    for (let lines; (lines = this.nextLines());) {
      reportProgress(step, this.offset / MB, Math.max(size, this.offset) / MB, "MB");
      for (const line of lines) {
        if (++this.lines % LINES_PER_TURN === 0) await new Promise(setImmediate);
        try {
          const entry = line === "" ? null : readEntry(line);
          if (entry) apply(entry);
        } catch {
          this.damagedLines++;
        }
      }
    }
  }

  close(): void {
    closeSync(this.fd);
  }

  private nextLines(): string[] | null {
    for (let length = PIECE_LENGTH; ; length *= 4) {
      const piece = this.read(length);
      const end = piece.lastIndexOf("\n");
      this.consume(piece, end + 1);
      if (end !== -1) return piece.toString("utf8", 0, end).split("\n");
      if (piece.length < length) return null;
    }
  }

  private consume(piece: Buffer, length: number): void {
    this.checksum.add(piece.subarray(0, length));
    this.offset += length;
  }

  private read(length: number): Buffer {
    const buffer = length === PIECE_LENGTH ? this.buffer : Buffer.allocUnsafe(length);
    return buffer.subarray(0, readSync(this.fd, buffer, 0, length, this.offset));
  }
}

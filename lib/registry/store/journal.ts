import {
  closeSync,
  existsSync,
  fdatasync,
  ftruncateSync,
  linkSync,
  openSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { diskAdvice } from "../../base/disk-advice.js";
import { codeOf, messageOf } from "../../base/errors.js";
import { reportProgress } from "../../base/progress.js";
import { paced } from "../../base/waiting.js";
import type { Log } from "../../base/log.js";
import { Checksum } from "./checksum.js";
import { encodeEntry, writeEntry } from "./journal-lines.js";
import type { JournalEntry } from "../journal-entry.js";
import { FORMAT, isReplaced, JournalReader } from "./journal-reader.js";
import { outdatedName, removeOutdated, takeOutOfUse } from "./outdated-journal.js";
import { asideName, setAside } from "./stored-format.js";
import { isRestriction, type UnsavedChanges } from "./unsaved-changes.js";

const HEADER = JSON.stringify(FORMAT) + "\n";
const PIECE_LENGTH = 32 * 1024;
/** A journal this short is not worth rewriting, however little of it is still true. */
const SLACK_LINES = 10_000;
const RETRY_MS = 5000;
const SYNC_MS = 500;

const syncData = promisify(fdatasync);

export interface JournalSubject {
  readonly journalSize: number;
  journalEntries(): Iterable<JournalEntry>;
}

/**
 * The routes that heartbeats keep alive, as a file of changes, from which the next master starts. It is read first, and
 * written only between `write` and `release`. Trouble with the disk is logged and retried, and never reaches the caller.
 * A file that has missed a removal is never read without it: the keeper holds the removal, and a new start skips the file.
 */
export class Journal {
  /** Why the last write failed, until a new file has been written. */
  trouble: { cause: string; advice: string } | null = null;
  private readonly file: string;
  private reader: JournalReader | null = null;
  /** The file is there, and is no journal or cannot be read. */
  private isUnusable = false;
  private isWriter = false;
  private fd: number | null = null;
  private lines = 0;
  private checksum = new Checksum();
  private unwritten: Uint8Array[] = [];
  /** Those of the unwritten entries that the next master must not miss. */
  private restrictions: JournalEntry[] = [];
  /** What has changed since the rewrite that is under way began. */
  private sinceRewrite: Buffer[] | null = null;
  private rewriting: Promise<void> | null = null;
  private retry: NodeJS.Timeout | null = null;
  private syncTimer: NodeJS.Timeout | null = null;
  private isUnsynced = false;

  constructor(
    private readonly stateDir: string,
    private readonly subject: JournalSubject,
    private readonly unsaved: UnsavedChanges,
    private readonly log: Log,
    private readonly onFailure: () => void,
  ) {
    this.file = join(stateDir, "table.jsonl");
  }

  /** When the file that was read was last written, in milliseconds since 1970. */
  get savedAt(): number {
    return this.reader?.modifiedAt ?? 0;
  }

  /**
   * Replays what has not been read yet. If that is the whole file, `onStart` is called first. Throws only if the file is
   * of a newer format.
   */
  async read(replay: (entry: JournalEntry) => void, onStart?: () => void): Promise<void> {
    if (this.unsaved.areLost) {
      this.closeReader();
      return this.reportOutdated();
    }
    await this.readFile(replay, onStart);
    this.unsaved.entries.forEach((entry) => replay(entry));
  }

  private async readFile(replay: (entry: JournalEntry) => void, onStart?: () => void): Promise<void> {
    try {
      if (!this.reader || this.reader.isReplaced) {
        this.closeReader();
        this.reader = new JournalReader(
          this.unsaved.exist && !existsSync(this.file) ? outdatedName(this.file) : this.file,
        );
        this.isUnusable = !this.reader.readHeader();
        if (this.isUnusable) return this.closeReader();
        onStart?.();
      }
      await this.reader.replay(replay);
    } catch (error) {
      this.closeReader();
      const code = codeOf(error);
      if (code === undefined) throw error;
      this.isUnusable = code !== "ENOENT";
      if (this.isUnusable) this.log.warn({ file: this.file, cause: code }, "cannot read the saved table");
    }
  }

  /**
   * Carries on where `read` ended. `missed` is what has happened to the table since, or "unknown" if it has to be
   * written anew.
   */
  async write(missed: JournalEntry[] | "unknown" = []): Promise<void> {
    const isOutdated = missed === "unknown";
    const { reader } = this;
    this.isWriter = true;
    if (!this.unsaved.exist && removeOutdated(this.file) && !reader) this.reportOutdated();
    try {
      if (this.isUnusable) setAside(this.file, this.log);
      if (this.unsaved.exist) takeOutOfUse(this.file);
      else if (reader?.damagedLines) this.keepDamaged(reader.damagedLines);
      else if (reader) this.append(reader);
    } catch (error) {
      this.close();
      this.onTrouble(error);
    }
    this.closeReader();
    if (!isOutdated) for (const entry of missed) this.record(entry);
    this.flush();
    if (isOutdated || this.fd === null) await this.rewrite();
    if (!isOutdated || !this.trouble) return;
    this.close();
    this.unsaved.giveUp();
    takeOutOfUse(this.file);
  }

  /** Writes what was recorded, and nothing ever after. */
  async release(): Promise<void> {
    this.flush();
    if (this.trouble) void this.rewrite();
    this.isWriter = false;
    await this.rewriting;
    this.flush();
    await this.sync();
    this.close();
  }

  record(entry: JournalEntry): void {
    if (this.isWriter && isRestriction(entry)) this.restrictions.push(entry);
    if (this.fd === null && !this.sinceRewrite) return;
    this.unwritten.push(...encodeEntry(entry));
    this.lines++;
  }

  /** Hands what was recorded to the system, where it outlives this process. */
  flush(): void {
    const restrictions = this.restrictions.splice(0);
    if (this.unwritten.length > 0) this.writeRecorded();
    if (this.fd === null && restrictions.length > 0) this.keepUnsaved(restrictions);
  }

  private keepUnsaved(restrictions: JournalEntry[]): void {
    takeOutOfUse(this.file);
    this.unsaved.add(restrictions);
  }

  private reportOutdated(): void {
    this.log.warn({ file: this.file, cause: "they lack changes that could not be saved" }, "dropped saved routes");
  }

  private writeRecorded(): void {
    const bytes = Buffer.concat(this.unwritten);
    this.unwritten = [];
    this.sinceRewrite?.push(bytes);
    try {
      if (this.fd !== null) writeFileSync(this.fd, bytes);
      this.checksum.add(bytes);
      this.syncSoon();
    } catch (error) {
      this.close();
      this.onTrouble(error);
    }
    // A binding needs one line, and its route's options one more.
    if (this.lines > 3 * this.subject.journalSize + SLACK_LINES && !this.retry) void this.rewrite();
  }

  private append({ offset, lines, checksum }: JournalReader): void {
    this.fd = openSync(this.file, "a");
    // Cuts off a line that the last master did not finish.
    ftruncateSync(this.fd, offset);
    this.lines = lines;
    this.checksum = checksum;
  }

  /** By a second name, so that there is a journal at every moment. */
  private keepDamaged(lines: number): void {
    let aside: string | undefined = asideName(this.file);
    try {
      linkSync(this.file, aside);
    } catch {
      aside = undefined;
    }
    this.log.warn({ file: this.file, lines, moved_to: aside }, "skipped damaged lines of the saved table");
  }

  private syncSoon(): void {
    this.isUnsynced = true;
    this.syncTimer ??= setTimeout(() => {
      void this.sync().then(() => {
        this.syncTimer = null;
        if (this.isUnsynced) this.syncSoon();
      });
    }, SYNC_MS).unref();
  }

  private async sync(): Promise<void> {
    const { fd } = this;
    this.isUnsynced = false;
    try {
      if (fd === null) return;
      if (isReplaced(this.file, fd)) void this.rewrite();
      await syncData(fd);
    } catch (error) {
      // The system may have dropped what it could not write, so only a new file can be relied on.
      if (fd !== this.fd) return;
      this.close();
      this.keepUnsaved([]);
      this.onTrouble(error);
    }
  }

  /** Makes sure that the file holds the table, and little else. To check a long one costs far less than to write it. */
  async mend(): Promise<void> {
    const isWorthKeeping = this.lines > SLACK_LINES && this.lines < 1.5 * this.subject.journalSize;
    const isWhole = isWorthKeeping && !this.rewriting && (await this.checksum.matches(this.file));
    if (!isWhole || this.trouble || this.fd === null || isReplaced(this.file, this.fd)) await this.rewrite();
  }

  /** A rewrite that is under way serves as well. */
  async rewrite(): Promise<void> {
    if (this.isWriter) await (this.rewriting ??= this.writeAnew().finally(() => (this.rewriting = null)));
  }

  /** The table goes on changing meanwhile. Replaying those changes after it makes good whatever it missed. */
  private async writeAnew(): Promise<void> {
    const changes: Buffer[] = (this.sinceRewrite = []);
    const draft = `${this.file}.new`;
    let fd: number | null = null;
    try {
      fd = openSync(draft, "w", 0o600);
      const checksum = new Checksum();
      let lines = 0;
      for await (const piece of paced(inPieces(this.subject.journalEntries()))) {
        lines += writeLines(fd, Buffer.from(piece), checksum);
        reportProgress("saving the routes", lines, Math.max(this.subject.journalSize, lines));
      }
      for (const bytes of changes.splice(0)) lines += writeLines(fd, bytes, checksum);
      await syncData(fd);
      for (const bytes of changes) lines += writeLines(fd, bytes, checksum);
      renameSync(draft, this.file);
      this.close();
      this.fd = fd;
      this.lines = lines;
      this.checksum = checksum;
      this.syncSoon();
      removeOutdated(this.file);
      this.unsaved.clear();
      if (this.trouble) this.log.info({ file: this.file }, "the table is being saved again");
      this.trouble = null;
    } catch (error) {
      this.onTrouble(error);
      if (fd !== null) discard(fd, draft);
    }
    this.sinceRewrite = null;
    await syncDirectory(this.stateDir);
  }

  private closeReader(): void {
    this.reader?.close();
    this.reader = null;
  }

  private close(): void {
    if (this.fd !== null) discard(this.fd, null);
    this.fd = null;
  }

  private onTrouble(error: unknown): void {
    const trouble = { cause: codeOf(error) ?? messageOf(error), advice: diskAdvice(error) };
    if (!this.trouble) this.log.warn({ file: this.file, ...trouble }, "cannot save the table; traffic is not affected");
    this.trouble = trouble;
    this.onFailure();
    this.retry ??= setTimeout(() => {
      this.retry = null;
      if (this.trouble) void this.rewrite();
    }, RETRY_MS).unref();
  }
}

/** Returns how many lines that was. */
function writeLines(fd: number, bytes: Buffer, checksum: Checksum): number {
  writeFileSync(fd, bytes);
  checksum.add(bytes);
  let lines = 0;
  for (let at = bytes.indexOf(0x0a); at !== -1; at = bytes.indexOf(0x0a, at + 1)) lines++;
  return lines;
}

function discard(fd: number, file: string | null): void {
  try {
    closeSync(fd);
    if (file) rmSync(file, { force: true });
  } catch {
    // Nothing more is wanted from this file.
  }
}

function* inPieces(entries: Iterable<JournalEntry>): Generator<string> {
  let piece = HEADER;
  for (const entry of entries) {
    piece += writeEntry(entry);
    if (piece.length < PIECE_LENGTH) continue;
    yield piece;
    piece = "";
  }
  yield piece;
}

async function syncDirectory(path: string): Promise<void> {
  try {
    const directory = await open(path, "r");
    await directory.sync().finally(() => directory.close());
  } catch {
    // Some file systems cannot sync a directory, and the new file is in place either way.
  }
}

import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { diskAdvice } from "../../base/disk-advice.js";
import { codeOf, messageOf } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import type { Log } from "../../base/log.js";
import { reportProgress } from "../../base/progress.js";
import { replaceFile } from "../../base/replace-file.js";

const FORMAT = "router2g-acme";
const VERSION = 1;
/** Leaves room in a file's name for a hash and the suffixes. */
const LONGEST_STEM = 180;

export function sha256(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}

/** One file a record, whose key is `KIND/NAME`. What the disk refuses is kept, and written in order later. */
export class RecordFiles {
  /** Why the last write failed, for as long as something is unsaved. */
  trouble: string | null = null;
  private readonly unsaved = new Map<string, object | null>();
  /** By file: why it can be neither used nor replaced. */
  private readonly untouchable = new Map<string, string>();

  constructor(
    private readonly folder: string,
    private readonly log: Log,
  ) {}

  /** `accept` returns false for a record that makes no sense. */
  load(accept: (key: string, value: unknown) => boolean): void {
    const names = this.list();
    for (const [index, name] of names.entries()) {
      const file = join(this.folder, name);
      try {
        // A draft that a crash has left may hold a key.
        if (name.endsWith(".json.new")) rmSync(file);
        else if (name.endsWith(".json")) this.read(file, accept);
      } catch (error) {
        this.leaveAlone(file, messageOf(error));
      }
      reportProgress("reading the ACME certificates", index + 1, names.length);
    }
  }

  whyUntouchable(key: string): string | undefined {
    if (this.untouchable.size === 0) return undefined;
    return this.untouchable.get(this.folder) ?? this.untouchable.get(this.fileOf(key));
  }

  /** Null deletes the record. False if the disk does not have the change yet. */
  save(key: string, value: object | null): boolean {
    if (this.whyUntouchable(key)) return false;
    this.unsaved.delete(key);
    this.unsaved.set(key, value);
    return this.flush();
  }

  /** It stops at the first failure, so an order stays open on the disk until its certificate is there. */
  flush(): boolean {
    try {
      for (const [key, value] of this.unsaved) {
        this.write(key, value);
        this.unsaved.delete(key);
      }
    } catch (error) {
      const trouble = `cannot write to ${this.folder} (${codeOf(error) ?? messageOf(error)}). ${diskAdvice(error)}`;
      if (!this.trouble) this.log.error({ cause: trouble }, "no certificate is ordered until the disk can be written");
      this.trouble = trouble;
      return false;
    }
    if (this.trouble) this.log.info("the ACME files are saved again");
    this.trouble = null;
    return true;
  }

  private list(): string[] {
    try {
      return readdirSync(this.folder);
    } catch (error) {
      if (codeOf(error) !== "ENOENT") this.leaveAlone(this.folder, messageOf(error));
      return [];
    }
  }

  private read(file: string, accept: (key: string, value: unknown) => boolean): void {
    const found = (parseJson(readFileSync(file, "utf8")) ?? {}) as Record<string, unknown>;
    const { format, version, key, value = null } = found;
    if (format === FORMAT && typeof version === "number" && version > VERSION) {
      return this.leaveAlone(file, `a newer router2g wrote it (format ${version}; this one reads ${VERSION})`);
    }
    const isWhole = format === FORMAT && version === VERSION && found.sha256 === sha256(JSON.stringify(value));
    if (isWhole && typeof key === "string" && this.fileOf(key) === file && accept(key, value)) return;
    const aside = `${file}.damaged-${Date.now()}`;
    renameSync(file, aside);
    this.log.warn({ file, moved_to: aside }, "set aside a damaged ACME file");
  }

  private leaveAlone(file: string, cause: string): void {
    this.untouchable.set(file, `cannot use ${file}: ${cause}. Mend it or move it away, and upgrade or restart.`);
    this.log.error({ file, cause }, "cannot use an ACME file, and will not replace it");
  }

  private write(key: string, value: object | null): void {
    if (value === null) return rmSync(this.fileOf(key), { force: true });
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    const stored = { format: FORMAT, version: VERSION, key, sha256: sha256(JSON.stringify(value)), value };
    replaceFile(this.fileOf(key), `${JSON.stringify(stored)}\n`);
  }

  private fileOf(key: string): string {
    const stem = key.replace("/", "-").replace(/[^a-z\d.-]/g, "_");
    const short = stem.length > LONGEST_STEM ? `${stem.slice(0, LONGEST_STEM)}-${sha256(key).slice(0, 16)}` : stem;
    return join(this.folder, `${short}.json`);
  }
}

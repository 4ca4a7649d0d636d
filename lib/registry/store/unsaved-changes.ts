import type { JournalEntry } from "../journal-entry.js";
import { readEntry, writeEntry } from "./journal-lines.js";

/** Some 10,000 removals. All of it is sent to the keeper with each addition. */
const MOST_CHARACTERS = 1024 * 1024;

/** The removals that the journal lacks, as lines of it; "lost" if there were too many. */
export type Unsaved = { lines: string } | "lost" | null;

export interface ChangeStore {
  readonly masterState: { unsaved?: Unsaved };
  /** Settles once the inheritance is on its way. */
  saveState(): Promise<void>;
}

/** Whether a table that lacked this entry could send a request where it must not go. */
export function isRestriction(entry: JournalEntry): boolean {
  if (entry.op === "put") return entry.registration.policyScope !== undefined;
  if (entry.op === "options") return entry.options.routeServiceUrl !== undefined;
  return entry.op === "remove" || entry.op === "reserved" || entry.op === "freed";
}

/** The restrictions that the disk has refused. The keeper holds them in memory, for the next master. */
export class UnsavedChanges {
  private isSending = false;
  private hasNews = false;

  constructor(private readonly keeper: ChangeStore) {}

  /** The journal on the disk is not safe to use by itself. */
  get exist(): boolean {
    return (this.keeper.masterState.unsaved ?? null) !== null;
  }

  /** There were too many to keep, so the journal cannot be made good. */
  get areLost(): boolean {
    return this.keeper.masterState.unsaved === "lost";
  }

  get entries(): JournalEntry[] {
    const { unsaved } = this.keeper.masterState;
    if (!unsaved || unsaved === "lost") return [];
    return unsaved.lines.split("\n").flatMap((line) => (line === "" ? [] : (readEntry(line) ?? [])));
  }

  add(entries: JournalEntry[]): void {
    const { unsaved } = this.keeper.masterState;
    if (unsaved === "lost") return;
    const lines = (unsaved?.lines ?? "") + entries.map(writeEntry).join("");
    this.set(lines.length > MOST_CHARACTERS ? "lost" : { lines });
  }

  giveUp(): void {
    this.set("lost");
  }

  clear(): void {
    if (this.exist) this.set(null);
  }

  private set(unsaved: Unsaved): void {
    this.keeper.masterState.unsaved = unsaved;
    this.hasNews = true;
    if (!this.isSending) void this.send();
  }

  private async send(): Promise<void> {
    this.isSending = true;
    while (this.hasNews) {
      this.hasNews = false;
      await this.keeper.saveState();
    }
    this.isSending = false;
  }
}

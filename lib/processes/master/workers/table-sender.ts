import { setImmediate as nextTurn } from "node:timers/promises";
import { within } from "../../../base/waiting.js";
import type { TableChange } from "../../../routing/changes.js";
import { tableMessage, type ToWorker } from "../../ipc/worker-messages.js";

/** How long a new worker waits for others that are still loading. */
const GATHER_MS = 500;
/** A worker that takes longer over one batch does not hold up the others. */
const STALL_MS = 2000;

export interface TableReader {
  readonly isConnected: boolean;
  /** Settles when the message is in the channel, or the channel has closed. */
  deliver(message: ToWorker): Promise<void>;
}

/** Each with what to call when it has been sent all. */
type Readers = Map<TableReader, () => void>;

/**
 * Sends new workers the whole table, a batch at a time and no faster than they read. Workers that start together share
 * one pass over it.
 */
export class TableSender {
  private readonly waiting: Readers = new Map();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly table: () => Iterable<TableChange[]>,
    private readonly stallMs = STALL_MS,
  ) {}

  /** From now on the reader must be sent every change. `areMoreComing` says that other workers will soon want it too. */
  add(reader: TableReader, areMoreComing: boolean, onSent: () => void): void {
    this.waiting.set(reader, onSent);
    if (areMoreComing && this.isLarge()) this.timer ??= setTimeout(() => this.start(), GATHER_MS);
    else this.start();
  }

  private isLarge(): boolean {
    const [, secondBatch] = this.table();
    return secondBatch !== undefined;
  }

  private start(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const readers = new Map(this.waiting);
    this.waiting.clear();
    void this.send(readers);
  }

  private async send(readers: Readers): Promise<void> {
    for (const changes of this.table()) {
      const message = tableMessage(changes);
      await Promise.all(Array.from(readers.keys(), (reader) => this.deliver(message, reader, readers)));
      if (readers.size === 0) return;
      await nextTurn();
    }
    for (const onSent of readers.values()) onSent();
  }

  /** A worker that stalls starts again alone. What it already has does no harm, since the changes keep that current. */
  private async deliver(message: ToWorker, reader: TableReader, readers: Readers): Promise<void> {
    const delivered = reader.deliver(message);
    if (readers.size === 1) await delivered;
    else if (!(await within(this.stallMs, delivered))) {
      const alone = new Map([...readers].filter(([other]) => other === reader));
      readers.delete(reader);
      void delivered.then(() => this.send(alone));
    }
    if (!reader.isConnected) readers.delete(reader);
  }
}

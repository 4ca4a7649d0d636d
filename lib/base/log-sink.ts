import { close, fstatSync, write, writeSync } from "node:fs";
import { Socket } from "node:net";
import { isatty, WriteStream } from "node:tty";
import { blankTornLine } from "./torn-line.js";

export interface LogLoss {
  /** Lines lost since the last report. */
  dropped: number;
  /** The system's code, such as ENOSPC, or "slow reader". */
  cause: string;
}

export interface LogSinkLimits {
  /** Bytes that may wait to be written. */
  queue: number;
  /** The least time between two reports of trouble, in milliseconds. */
  reportEvery: number;
}

const DEFAULT_LIMITS: LogSinkLimits = { queue: 4 * 1024 * 1024, reportEvery: 10_000 };
/** A pipe takes this much whole or not at all, so lines stay whole among several writers and at exit. */
const PIPE_BUF = 4096;
const LONGEST_PAUSE_MS = 50;
const PAUSE_AFTER_ERROR_MS = 500;
const NEWLINE = 0x0a;

interface StreamHandle {
  setBlocking(blocking: boolean): void;
  close(): void;
}

/**
 * Writes lines to a descriptor without ever waiting for it. What does not fit in the queue is dropped and counted.
 *
 * Files are written from the thread pool. Pipes, sockets and terminals are not: their reader can stall for good, and
 * a process cannot exit while a pool thread is stuck.
 */
export class LogSink {
  /** Lines lost since the start. */
  dropped = 0;

  private readonly stream: StreamHandle | null;
  private waiting: string[] = [];
  private waitingBytes = 0;
  private batch: Buffer = Buffer.alloc(0);
  private busy = false;
  private isClosing = false;
  private pause = 1;
  private error: string | null = null;
  private reported = 0;
  private quiet: NodeJS.Timeout | null = null;
  private readonly flushes = new Set<(written: boolean) => void>();

  constructor(
    private readonly fd: number,
    private readonly onTrouble: (trouble: LogLoss) => void,
    private readonly limits = DEFAULT_LIMITS,
  ) {
    this.stream = streamHandle(fd);
  }

  /** Takes whole lines, each ending in a newline. */
  write(lines: string): void {
    const bytes = Buffer.byteLength(lines);
    if (this.batch.length + this.waitingBytes + bytes > this.limits.queue) {
      for (let at = lines.indexOf("\n"); at !== -1; at = lines.indexOf("\n", at + 1)) this.dropped++;
      if (!this.quiet) this.report();
      return;
    }
    this.waiting.push(lines);
    this.waitingBytes += bytes;
    if (this.busy) return;
    this.busy = true;
    setImmediate(this.pump);
  }

  /** Whether all that was queued got written in time. */
  flush(timeoutMs: number): Promise<boolean> {
    if (!this.busy) return Promise.resolve(true);
    return new Promise((resolve) => {
      const finish = (written: boolean): void => {
        clearTimeout(timer);
        this.flushes.delete(finish);
        resolve(written);
      };
      const timer = setTimeout(finish, timeoutMs, false);
      this.flushes.add(finish);
    });
  }

  /** Writes what is queued, for at most `timeoutMs`, and closes the descriptor. Nothing may be written afterwards. */
  async close(timeoutMs: number): Promise<void> {
    await this.flush(timeoutMs);
    this.isClosing = true;
    // A write that is under way must end before its descriptor's number can be used again.
    if (!this.busy) this.release();
  }

  private release(): void {
    const dropped = (this.batch.toString("latin1") + this.waiting.join("")).split("\n").length - 1;
    this.dropped += dropped;
    if (this.quiet) clearTimeout(this.quiet);
    if (this.dropped > this.reported)
      this.onTrouble({ dropped: this.dropped - this.reported, cause: this.error ?? "slow reader" });
    if (this.stream) this.stream.close();
    else close(this.fd, () => {});
  }

  private readonly pump = (): void => {
    if (this.isClosing) return this.release();
    if (this.batch.length === 0) {
      this.batch = Buffer.from(this.waiting.join(""));
      this.waiting = [];
      this.waitingBytes = 0;
    }
    if (this.batch.length === 0) {
      this.busy = false;
      for (const finish of this.flushes) finish(true);
    } else if (this.stream) this.writeStream(this.stream);
    else this.writeFile();
  };

  private writeFile(): void {
    write(this.fd, this.batch, (error, written) => {
      if (error) return this.retry(error);
      if (written < this.batch.length) written = this.wholeLinesOf(written);
      this.advance(written);
      this.pump();
    });
  }

  /** After a short write. Another process may append before the rest of a line does, so that line starts again. */
  private wholeLinesOf(written: number): number {
    const whole = this.batch.subarray(0, written).lastIndexOf(NEWLINE) + 1;
    return whole < written && blankTornLine(this.fd, this.batch.subarray(whole, written)) ? whole : written;
  }

  private writeStream(stream: StreamHandle): void {
    // The mode is shared with every process that inherited the descriptor, and Node resets it at each spawn and exit.
    stream.setBlocking(false);
    try {
      while (this.batch.length > 0) {
        const end = this.batch.lastIndexOf(NEWLINE, PIPE_BUF - 1) + 1 || this.batch.indexOf(NEWLINE) + 1;
        this.advance(writeSync(this.fd, this.batch, 0, end || this.batch.length));
      }
    } catch (error) {
      return this.retry(error as NodeJS.ErrnoException);
    }
    setImmediate(this.pump);
  }

  private advance(written: number): void {
    this.batch = this.batch.subarray(written);
    this.error = null;
    this.pause = 1;
  }

  private retry(error: NodeJS.ErrnoException): void {
    const full = error.code === "EAGAIN";
    setTimeout(this.pump, full ? this.pause : PAUSE_AFTER_ERROR_MS).unref();
    this.pause = Math.min(this.pause * 2, LONGEST_PAUSE_MS);
    this.error = full ? null : (error.code ?? error.message);
    if (!this.quiet) this.report();
  }

  private report(): void {
    this.quiet = null;
    const dropped = this.dropped - this.reported;
    if (dropped === 0 && this.error === null) return;
    this.reported = this.dropped;
    this.quiet = setTimeout(() => this.report(), this.limits.reportEvery).unref();
    this.onTrouble({ dropped, cause: this.error ?? "slow reader" });
  }
}

/** Node offers no `fcntl`; a stream's handle is the one way to make an inherited descriptor non-blocking. */
function streamHandle(fd: number): StreamHandle | null {
  try {
    const stats = fstatSync(fd);
    if (!isatty(fd) && !stats.isFIFO() && !stats.isSocket()) return null;
    const stream = isatty(fd) ? new WriteStream(fd) : new Socket({ fd, readable: false, writable: true });
    return (stream.unref() as unknown as { _handle: StreamHandle })._handle;
  } catch {
    // A datagram socket, or a closed descriptor: the first write will say which.
    return null;
  }
}

import { isatty } from "node:tty";
import { renderLines } from "./terminal.js";
import { LogSink } from "./log-sink.js";

export const LEVEL_NUMBERS: Record<LogLevel, number> = { debug: 20, info: 30, warn: 40, error: 50 };

/** A line as pino would write it, for where pino is not loaded. */
export function logLine(level: LogLevel, msg: string, fields: object = {}): string {
  return JSON.stringify({ level: LEVEL_NUMBERS[level], time: Date.now(), ...fields, msg }) + "\n";
}

/** A process's standard output and error. Log lines stay JSON, unless they are going to a terminal. */
export class StandardStreams {
  private readonly stderr = new LogSink(2, () => {});
  private readonly stdout = new LogSink(1, (trouble) => {
    this.stderr.write(render(2, logLine("warn", "standard output is not taking the log", trouble)));
  });

  write(jsonLines: string): void {
    this.stdout.write(render(1, jsonLines));
  }

  writeError(text: string): void {
    this.stderr.write(text + "\n");
  }

  async flush(timeoutMs: number): Promise<void> {
    await Promise.all([this.stdout.flush(timeoutMs), this.stderr.flush(timeoutMs)]);
  }
}

const TERMINALS = [1, 2].filter((fd) => isatty(fd));
const COLOUR = !process.env.NO_COLOR && process.env.TERM !== "dumb";

function render(fd: number, jsonLines: string): string {
  return TERMINALS.includes(fd) ? renderLines(jsonLines, COLOUR) : jsonLines;
}

export type LogLevel = "debug" | "info" | "warn" | "error";

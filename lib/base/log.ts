import { type Logger, type LoggerOptions, pino } from "pino";
import type { StandardStreams, LogLevel } from "./output.js";
import { RecentEvents } from "./recent-events.js";

export type Log = Pick<Logger, LogLevel>;

/** The lines that this process has logged, by level. */
export const LOG_COUNTS: Record<string, number> = {};

/** The latest of them at `info` and above, which the dashboard lists. */
export const RECENT_EVENTS = new RecentEvents();

export function createLog(output: StandardStreams, level: LogLevel): Log & Pick<Logger, "level"> {
  const hooks: LoggerOptions["hooks"] = {
    logMethod(args, method, number) {
      const name = this.levels.labels[number];
      LOG_COUNTS[name] = (LOG_COUNTS[name] ?? 0) + 1;
      if (number >= this.levels.values.info) RECENT_EVENTS.add(name, args, Date.now());
      method.apply(this, args);
    },
  };
  return pino({ level, base: null, hooks }, output);
}

const WINDOW_MS = 10_000;
const LINES_PER_WINDOW = 10;

/** A rate-limited warning, for events that peers can trigger. Past a few lines a window, it logs only their count. */
export class BoundedWarning {
  private count = 0;

  constructor(
    private readonly log: Log,
    private readonly message: string,
  ) {}

  warn(fields: object): void {
    if (this.count === 0) setTimeout(() => this.endWindow(), WINDOW_MS).unref();
    if (++this.count <= LINES_PER_WINDOW) this.log.warn(fields, this.message);
  }

  private endWindow(): void {
    if (this.count > LINES_PER_WINDOW) this.log.warn({ not_logged: this.count - LINES_PER_WINDOW }, this.message);
    this.count = 0;
  }
}

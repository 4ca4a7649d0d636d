export interface LoggedEvent {
  at: number;
  level: string;
  message: string;
  fields: string;
  times: number;
}

const EVENTS_KEPT = 50;
const MAX_TEXT = 400;

/**
 * The latest log lines, as text. Consecutive repeats of a message share one entry, so they cannot push out the rest.
 */
export class RecentEvents {
  readonly newestFirst: LoggedEvent[] = [];

  /** `args` are those of a call to pino: a message, or fields and a message. */
  add(level: string, args: unknown[], at: number): void {
    const [first] = args;
    const message = String(args.find((arg) => typeof arg === "string") ?? "").slice(0, MAX_TEXT);
    const fields = typeof first === "object" && first !== null ? describe(first).slice(0, MAX_TEXT) : "";
    const events = this.newestFirst;
    const before = events.at(0)?.message === message ? events.shift() : undefined;
    if (events.unshift({ at, level, message, fields, times: (before?.times ?? 0) + 1 }) > EVENTS_KEPT) events.pop();
  }

  /** Takes in another process's events. */
  merge(others: LoggedEvent[]): void {
    this.newestFirst.push(...others);
    this.newestFirst.sort((a, b) => b.at - a.at).splice(EVENTS_KEPT);
  }
}

/** Nested objects are left to the log. */
function describe(fields: object): string {
  const isPlain = (value: unknown): boolean => ["string", "number", "boolean"].includes(typeof value);
  const pairs = Object.entries(fields).map(([name, value]) => [name, [value].flat().filter(isPlain).join(", ")]);
  return pairs.flatMap(([name, text]) => (text === "" ? [] : `${name}: ${text}`)).join(" · ");
}

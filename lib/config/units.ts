import type { Rate } from "../routing/changes.js";

const DURATION_UNITS: [spellings: RegExp, milliseconds: number][] = [
  [/^(?:ms|msecs?|milliseconds?)$/, 1],
  [/^(?:s|secs?|seconds?)$/, 1000],
  [/^(?:m|mins?|minutes?)$/, 60_000],
  [/^(?:h|hrs?|hours?)$/, 3_600_000],
  [/^(?:d|days?)$/, 86_400_000],
];

/** A bare `k` or `m` is binary, as in nginx and HAProxy. */
const SIZE_UNITS = new Map(
  Object.entries({
    "": 1,
    b: 1,
    k: 2 ** 10,
    kib: 2 ** 10,
    kb: 1e3,
    m: 2 ** 20,
    mib: 2 ** 20,
    mb: 1e6,
    g: 2 ** 30,
    gib: 2 ** 30,
    gb: 1e9,
  }),
);

const LONGEST_QUANTITY = 64;

/** A decimal number that is not negative. A comma is refused, since 1,500 has two readings. */
export function parseNumber(text: string): number | null {
  if (text.length > LONGEST_QUANTITY) return null;
  return /^\+?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i.test(text) ? Number(text.replaceAll("_", "")) : null;
}

/** Milliseconds from `250ms`, `1m30s`, `1.5 hours`, or a bare number of seconds. */
export function parseDuration(text: string): number | null {
  const seconds = parseNumber(text);
  if (seconds !== null) return Math.round(seconds * 1000);
  if (text === "" || text.length > LONGEST_QUANTITY) return null;

  const part = /([\d._]+)\s*([a-z]+)\s*/iy;
  let total = 0;
  while (part.lastIndex < text.length) {
    const match = part.exec(text);
    if (!match) return null;
    const amount = parseNumber(match[1]);
    const unit = DURATION_UNITS.find(([spellings]) => spellings.test(match[2].toLowerCase()));
    if (amount === null || !unit) return null;
    total += amount * unit[1];
  }
  return Math.round(total);
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds === 0) return "0s";
  if (milliseconds % 3_600_000 === 0) return `${milliseconds / 3_600_000}h`;
  if (milliseconds % 60_000 === 0) return `${milliseconds / 60_000}m`;
  return milliseconds % 1000 === 0 ? `${milliseconds / 1000}s` : `${milliseconds}ms`;
}

const HIGHEST_RATE = 10_000_000;
const LONGEST_PERIOD = 86_400_000;

/** From `20`, `5/m`, `100/10s` or `off`. */
export function parseRate(text: string): Rate | null {
  if (/^off$/i.test(text)) return 0;
  const [amount, per = "s", ...more] = text.split("/").map((part) => part.trim());
  const count = parseNumber(amount);
  const period = /[a-z]$/i.test(per) ? parseDuration(/^[a-z]/i.test(per) ? `1${per}` : per) : null;
  if (count === null || !Number.isInteger(count) || count > HIGHEST_RATE || more.length > 0) return null;
  if (!period || period > LONGEST_PERIOD) return null;
  return period === 1000 || count === 0 ? count : { count, period };
}

export function formatRate(rate: Rate): string | number {
  return typeof rate === "number" ? rate : `${rate.count}/${formatDuration(rate.period).replace(/^1(?=\D)/, "")}`;
}

/** Bytes from `65536`, `64KiB` or `1.5 MB`. */
export function parseSize(text: string): number | null {
  if (text.length > LONGEST_QUANTITY) return null;
  const [, digits = "", suffix = ""] = /^(.*?)\s*([a-z]*)$/i.exec(text) ?? [];
  const amount = parseNumber(digits);
  const unit = SIZE_UNITS.get(suffix.toLowerCase());
  if (amount === null || unit === undefined || (unit === 1 && !Number.isInteger(amount))) return null;
  return Math.round(amount * unit);
}

export function formatSize(bytes: number): string | number {
  if (bytes === 0 || bytes % 2 ** 10 !== 0) return bytes;
  return bytes % 2 ** 20 === 0 ? `${bytes / 2 ** 20}MiB` : `${bytes / 2 ** 10}KiB`;
}

import { renameSync } from "node:fs";
import { OperatorError } from "../../base/errors.js";
import type { Log } from "../../base/log.js";

export interface StoredFormat {
  format: string;
  version: number;
}

/** Whether `found` is this format, in any version so far. Throws if it is a later version of it, which must be neither used nor replaced. */
export function isFormat(found: unknown, expected: StoredFormat, file: string): boolean {
  const { format, version } = (found ?? {}) as Partial<StoredFormat>;
  if (format !== expected.format || typeof version !== "number") return false;
  if (version <= expected.version) return Number.isInteger(version) && version >= 1;
  throw new OperatorError(
    `${file} was written by a newer router2g (format ${version}; this one reads ${expected.version})\n` +
      "Run that release, or move the file away to start without its routes.",
  );
}

export function asideName(file: string): string {
  return `${file}.damaged-${Date.now()}`;
}

export function setAside(file: string, log: Log, outcome = "its routes are not served"): void {
  const aside = asideName(file);
  renameSync(file, aside);
  log.warn({ file, moved_to: aside }, `set aside a damaged file; ${outcome}`);
}

import { codeOf, OperatorError, messageOf } from "../base/errors.js";
import { escapeControls, escapeLines } from "../base/terminal.js";

export function print(text: string): void {
  process.stdout.write(`${escapeLines(text)}\n`);
}

/** Still JSON once escaped, since JSON spells a character the same way. */
export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2));
}

/** For the person, and so on standard error. */
export function tell(text: string): void {
  process.stderr.write(`router2g: ${escapeLines(text)}\n`);
}

export function warn(text: string): void {
  tell(`warning: ${text}`);
}

export function exitWith(error: unknown): never {
  tell(messageOf(error).split("\n", 2).join("\n"));
  process.exit(error instanceof OperatorError ? error.status : 1);
}

/** A reader that has seen enough, such as `head`, is no failure. */
export function guardOutput(): void {
  process.stdout.on("error", (error) => (codeOf(error) === "EPIPE" ? process.exit(0) : exitWith(error)));
  process.stderr.on("error", () => {});
}

export function table(rows: string[][]): string {
  const cells = rows.map((row) => row.map(escapeControls));
  const widths = cells[0].map((_, column) => cells.reduce((most, row) => Math.max(most, row[column].length), 0));
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column])).join("  ");
  return cells.map((row) => line(row).trimEnd()).join("\n");
}

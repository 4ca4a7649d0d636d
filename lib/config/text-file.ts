import { closeSync, openSync, readSync, statSync } from "node:fs";
import { UsageError } from "../base/errors.js";

export const MAX_FILE_SIZE = 16 * 1024 * 1024;

const UTF16_MARKS: Record<string, string | undefined> = { fffe: "utf-16le", feff: "utf-16be" };

/** The mend for text that did not decode. */
export const SAVE_AS_UTF8 = "Save the file as UTF-8.";
/** What `readText` leaves where bytes did not decode. */
export const UNDECODED = /[\ufffd\p{Cs}]/u;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such file\nCheck the path.",
  ENOTDIR: "there is no such file\nCheck the path.",
  EISDIR: "it is a directory\nName a file in it.",
  EACCES: "permission denied\nLet the user that runs router2g read it.",
};

/** Reads UTF-8, or what a byte-order mark says, with "\n" for every line end. `what` names the file in errors. */
export function readText(file: string, what: string): string {
  return decodeText(readBytes(file, what));
}

export function readBytes(file: string, what: string): Buffer {
  let bytes: Buffer;
  try {
    bytes = readAtMost(file, MAX_FILE_SIZE + 1);
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    throw new UsageError(`cannot read the ${what} ${file}: ${READ_FAILURES[code] ?? message}`);
  }
  if (bytes.length > MAX_FILE_SIZE) {
    throw new UsageError(`the ${what} ${file} is larger than 16 MiB\nCheck that it is the right file.`);
  }
  return bytes;
}

export function decodeText(bytes: Buffer): string {
  return new TextDecoder(UTF16_MARKS[bytes.toString("hex", 0, 2)]).decode(bytes).replace(/\r+\n|\r/g, "\n");
}

/** A pipe has given what it had, and to open it again could wait for ever. */
export function refusePipe(file: string): void {
  try {
    if (!statSync(file).isFIFO()) return;
  } catch {
    // Reading it will say what is wrong.
    return;
  }
  throw new UsageError(`${file} is a pipe, which cannot be read again\nUse a file, or restart the router.`);
}

let scratch: Buffer | undefined;

/** Counts what it reads, since a pipe or a device has no size to ask for. */
function readAtMost(file: string, most: number): Buffer {
  const descriptor = openSync(file, "r");
  try {
    const pieces: Buffer[] = [];
    scratch ??= Buffer.allocUnsafe(64 * 1024);
    for (let total = 0; total < most;) {
      const length = readSync(descriptor, scratch);
      if (length === 0) break;
      pieces.push(Buffer.from(scratch.subarray(0, length)));
      total += length;
    }
    return Buffer.concat(pieces);
  } finally {
    closeSync(descriptor);
  }
}

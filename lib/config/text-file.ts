import { isUtf8 } from "node:buffer";
import { closeSync, openSync, readSync, statSync } from "node:fs";
import { UsageError } from "../base/errors.js";

export const MAX_FILE_SIZE = 16 * 1024 * 1024;

/** What Windows-1252 has at 0x80 to 0x9f, where Latin-1 has only control codes. */
const WINDOWS_1252 = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such file\nCheck the path.",
  ENOTDIR: "there is no such file\nCheck the path.",
  EISDIR: "it is a directory\nName a file in it.",
  EACCES: "permission denied\nLet the user that runs router2g read it.",
};

/** The text of a file, however an editor saved it, with "\n" for every line end. `what` names the file in errors. */
export function readText(file: string, what: string): string {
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
  return decode(bytes)
    .replace(/^\ufeff+/, "")
    .replace(/\r+\n|\r/g, "\n");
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

/** Counts what it reads, since a pipe or a device has no size to ask for. */
function readAtMost(file: string, most: number): Buffer {
  const descriptor = openSync(file, "r");
  try {
    const pieces: Buffer[] = [];
    const scratch = Buffer.allocUnsafe(64 * 1024);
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

/** Without a byte-order mark, UTF-16 shows in the zero beside the first character, which is ASCII in these files. */
function decode(bytes: Buffer): string {
  const [first, second] = bytes;
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return bytes.toString("utf16le");
  if ((first === 0xfe && second === 0xff) || (first === 0 && second > 0)) {
    return bytes
      .subarray(0, bytes.length & ~1)
      .swap16()
      .toString("utf16le");
  }
  if (isUtf8(bytes)) return bytes.toString("utf8");
  return bytes.toString("latin1").replace(/[\x80-\x9f]/g, (code) => WINDOWS_1252[code.charCodeAt(0) - 0x80]);
}

import { closeSync, fstatSync, openSync, readSync, writeSync } from "node:fs";

/**
 * Overwrites with spaces the start of a line that a full disk has left at a file's end. Truncating the file instead
 * could cut off another writer's lines, and makes log shippers read it all again. False if it could not be done.
 */
export function blankTornLine(fd: number, fragment: Buffer): boolean {
  let editable: number | undefined;
  try {
    if (!fstatSync(fd).isFile()) return false;
    // A descriptor that appends can neither read nor write in place.
    editable = openSync(`/proc/self/fd/${fd}`, "r+");
    const tail = Buffer.alloc(fragment.length);
    const position = fstatSync(editable).size - tail.length;
    if (position < 0) return false;
    readSync(editable, tail, 0, tail.length, position);
    return tail.equals(fragment) && writeSync(editable, tail.fill(" "), 0, tail.length, position) === tail.length;
  } catch {
    return false;
  } finally {
    if (editable !== undefined) closeSync(editable);
  }
}

import { createHash } from "node:crypto";
import { fstatSync } from "node:fs";
import { open } from "node:fs/promises";
import { MB, reportProgress } from "../../base/progress.js";

const PIECE_LENGTH = 256 * 1024;

/** Of the bytes that a file should hold, as they are read from it or added to it. It finds accidents, not forgery. */
export class Checksum {
  private length = 0;
  private readonly hash = createHash("sha256");

  add(bytes: Uint8Array): void {
    this.hash.update(bytes);
    this.length += bytes.length;
  }

  /** Whether the file holds what has been added so far. More may be added meanwhile. False if it cannot be read. */
  async matches(file: string): Promise<boolean> {
    const [length, wanted] = [this.length, this.hash.copy().digest()];
    const found = new Checksum();
    const piece = Buffer.allocUnsafeSlow(PIECE_LENGTH);
    const handle = await open(file, "r").catch(() => null);
    if (!handle) return false;
    try {
      while (found.length < length) {
        const { bytesRead } = await handle.read(piece, 0, Math.min(piece.length, length - found.length));
        if (bytesRead === 0) return false;
        found.add(piece.subarray(0, bytesRead));
        reportProgress("checking the saved routes", found.length / MB, length / MB, "MB");
      }
      return fstatSync(handle.fd).size === this.length && found.hash.digest().equals(wanted);
    } catch {
      return false;
    } finally {
      await handle.close();
    }
  }
}

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));

const directories = [];
process.on("exit", () => {
  for (const directory of directories) rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
});

/** A new directory that goes when this process exits. Its path is short, since a socket's path has to be. */
export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "r2g-"));
  directories.push(directory);
  return directory;
}

import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { codeOf, OperatorError } from "../../base/errors.js";

export function writePidFile(file: string, pid: number): void {
  try {
    writeFileSync(file, `${pid}\n`, { mode: 0o644 });
  } catch (error) {
    throw new OperatorError(
      `cannot write the pid file ${file}: ${codeOf(error)}\n` +
        "Create its directory and let the router's user write there, or change pid_file.",
    );
  }
}

/** Leaves a file that another process has written since, as the router that takes over may have. */
export function removePidFile(file: string, pid: number): void {
  try {
    if (readFileSync(file, "utf8") === `${pid}\n`) rmSync(file);
  } catch {
    // It has gone already, or cannot be removed. The next start overwrites it.
  }
}

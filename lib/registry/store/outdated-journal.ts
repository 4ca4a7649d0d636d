// A journal that has missed a removal goes by another name, under which a new start does not look for it.
import { renameSync, truncateSync, unlinkSync } from "node:fs";

export function outdatedName(file: string): string {
  return `${file}.outdated`;
}

/** None of these needs room on the disk, as a rule. All fail on one that is read-only. */
export function takeOutOfUse(file: string): void {
  const ways = [() => renameSync(file, outdatedName(file)), () => unlinkSync(file), () => truncateSync(file)];
  ways.some(succeeds);
}

/** Whether there was one. */
export function removeOutdated(file: string): boolean {
  return succeeds(() => unlinkSync(outdatedName(file)));
}

function succeeds(action: () => void): boolean {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}

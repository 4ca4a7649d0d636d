import { codeOf } from "./errors.js";

const ADVICE: Record<string, string> = {
  ENOSPC: "The disk is full: make room on it.",
  EDQUOT: "The user's disk quota is used up: make room, or raise it.",
  EFBIG: "The limit on a file's size is reached: raise it (ulimit -f).",
  EROFS: "The file system is read-only: mount it for writing, or start with another --state-dir.",
  EMFILE: "The router has too many files open: raise its limit (ulimit -n).",
  EIO: "The disk reports a fault: see the system's log.",
};

/** What to do about a write to the state directory that failed with `error`. */
export function diskAdvice(
  error: unknown,
  otherwise = "Check that the state directory is there, and that the router's user can write to it.",
): string {
  return ADVICE[codeOf(error) ?? ""] ?? otherwise;
}

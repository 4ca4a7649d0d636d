// Warns at start about system limits that would otherwise show only under load.
import { readFileSync } from "node:fs";
import { fileLimit } from "../../../observe/file-limit.js";

/** About 8,000 clients a worker. */
const MIN_FILES = 16_384;
/** Linux's own default has been 4,096 since 5.4, and was 128. */
const MIN_BACKLOG = 1024;

export interface HostLimits {
  files: number;
  somaxconn: number;
}

export function readHostLimits(): HostLimits {
  return { files: fileLimit(), somaxconn: somaxconn() };
}

function somaxconn(): number {
  try {
    return Number(readFileSync("/proc/sys/net/core/somaxconn", "latin1")) || Infinity;
  } catch {
    return Infinity;
  }
}

/**
 * The default backlog is meant to be capped by the kernel, so a cap is reported only if it is low or the backlog
 * `isGiven`.
 */
export function limitWarnings({ files, somaxconn }: HostLimits, backlog: number, isGiven: boolean): string[] {
  const warnings: string[] = [];
  if (files < MIN_FILES) {
    warnings.push(
      `the limit on open files is ${files}, so a worker holds fewer than ${Math.ceil(files / 2)} clients; raise the ` +
        "hard limit with `ulimit -n 1048576` as root, LimitNOFILE= under systemd, or --ulimit nofile= under Docker",
    );
  }
  if (somaxconn < backlog && (isGiven || somaxconn < MIN_BACKLOG)) {
    warnings.push(
      `net.core.somaxconn cuts the backlog from ${backlog} to ${somaxconn}, and a larger rush of connections is ` +
        `dropped; raise it with \`sysctl -w net.core.somaxconn=${backlog}\`, then restart the router`,
    );
  }
  if (backlog < MIN_BACKLOG) {
    warnings.push(
      `the backlog is ${backlog}, and a larger rush of connections is dropped; set backlog to 4096 or more`,
    );
  }
  return warnings;
}

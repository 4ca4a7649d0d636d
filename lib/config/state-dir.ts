import { existsSync, openSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { OperatorError } from "../base/errors.js";

export const SYSTEM_STATE_DIR = "/var/lib/router2g";
export const CONTROL_SOCKET = "control.sock";

/** The smallest `sun_path` among supported systems, less its terminator. Node cuts a longer path without a word. */
const MAX_SOCKET_PATH = 103;

export function userStateDir(env: NodeJS.ProcessEnv = process.env): string {
  const base = env.XDG_STATE_HOME;
  return join(base && isAbsolute(base) ? base : join(env.HOME || homedir(), ".local", "state"), "router2g");
}

const openDirectories = new Map<string, number>();

/** A path by which this process can bind or reach the socket `name` in `directory`, however deep that lies. */
export function socketPath(directory: string, name: string): string {
  const path = join(directory, name);
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH) return path;
  if (!existsSync("/proc/self/fd")) {
    throw new OperatorError(`the path ${directory} is too long to hold a socket\nChoose a shorter --state-dir.`, 2);
  }
  const fd = openDirectories.get(directory) ?? openSync(directory, "r");
  openDirectories.set(directory, fd);
  return `/proc/self/fd/${fd}/${name}`;
}

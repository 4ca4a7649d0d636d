import { spawnSync } from "node:child_process";
import { accessSync, constants } from "node:fs";
import { delimiter, join, resolve } from "node:path";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

export const NO_CHROMIUM = "no Chromium was found: install it, or set CHROMIUM to its path";

function isExecutable(file) {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** The browser for the tests: the one that `CHROMIUM` names, or the first on `PATH`, or undefined. */
export function findChromium({ CHROMIUM, PATH = "" } = process.env) {
  const onPath = (name) => PATH.split(delimiter).map((folder) => join(folder, name));
  if (!CHROMIUM) return NAMES.flatMap(onPath).find(isExecutable);
  const found = (CHROMIUM.includes("/") ? [resolve(CHROMIUM)] : onPath(CHROMIUM)).find(isExecutable);
  if (!found) throw new Error(`CHROMIUM is ${CHROMIUM}, which is not a program: correct it, or unset it`);
  return found;
}

function aptGet(...args) {
  const asRoot = process.getuid() === 0 ? [] : ["sudo", "--non-interactive"];
  const [command, ...rest] = [...asRoot, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", ...args];
  return spawnSync(command, rest, { stdio: ["ignore", "ignore", "inherit"] }).status === 0;
}

/** Installs Debian's package if there is no Chromium, and returns the browser's path. */
export function ensureChromium() {
  if (!findChromium() && aptGet("update")) aptGet("install", "--yes", "--no-install-recommends", "chromium");
  const found = findChromium();
  if (!found) throw new Error(`${NO_CHROMIUM} (apt-get could not install it)`);
  return found;
}

// Let's Encrypt's ACME server for tests, and its DNS server. Debian's build is too old for ARI and profiles.
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const VERSION = "v2.10.3";
const GO_PACKAGES = `github.com/letsencrypt/pebble/v2/cmd/...@${VERSION}`;
const BUILD_TIMEOUT = 600_000;
/** Outside the checkout, so that a fresh clone does not compile them again. */
const FOLDER = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), `router2g/pebble-${VERSION}`);
const NAMES = ["pebble", "pebble-challtestsrv"];

async function install() {
  mkdirSync(FOLDER, { recursive: true });
  const scratch = mkdtempSync(join(FOLDER, "building-"));
  try {
    const env = { ...process.env, GOBIN: scratch, CGO_ENABLED: "0" };
    await promisify(execFile)("go", ["install", GO_PACKAGES], { cwd: scratch, env, timeout: BUILD_TIMEOUT });
    // A rename, so that test files that start together never see half a program.
    for (const name of NAMES) renameSync(join(scratch, name), join(FOLDER, name));
    console.error(`Built Pebble ${VERSION} into ${FOLDER}`);
  } catch (error) {
    const reason = error.code === "ENOENT" ? "Go is not installed" : error.stderr?.trim() || error.message;
    throw new Error(`The tests of ACME need Pebble, and \`go install ${GO_PACKAGES}\` failed: ${reason}`);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

/** The paths of the two programs, which are built once. */
export async function ensurePebble() {
  const [pebble, challtestsrv] = NAMES.map((name) => join(FOLDER, name));
  if (!existsSync(pebble) || !existsSync(challtestsrv)) await install();
  return { pebble, challtestsrv };
}

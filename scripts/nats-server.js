import { execFile } from "node:child_process";
import { accessSync, constants, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { unpackDebianPackage } from "./debian-package.js";

const TOOLS = fileURLToPath(new URL("../.tools", import.meta.url));
const GO_MODULE = "github.com/nats-io/nats-server/v2@v2.10.29";
const FETCH_TIMEOUT = 300_000;

function run(command, args, options) {
  return promisify(execFile)(command, args, { timeout: FETCH_TIMEOUT, maxBuffer: 1 << 24, ...options });
}

/** Each leaves a server somewhere under `scratch`, without root, and returns its path. */
const SOURCES = {
  async "Debian's package"(scratch) {
    const root = await unpackDebianPackage("nats-server", scratch);
    return findIn([join(root, "usr/sbin"), join(root, "usr/bin")]);
  },

  async "go install"(scratch) {
    await run("go", ["install", GO_MODULE], { cwd: scratch, env: { ...process.env, GOBIN: scratch } });
    return join(scratch, "nats-server");
  },
};

function findIn(folders) {
  return folders
    .map((folder) => join(folder, "nats-server"))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return true;
      } catch {
        return false;
      }
    });
}

function systemFolders() {
  return [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), "/usr/local/sbin", "/usr/sbin"];
}

function reasonOf(error) {
  if (error.code === "ENOENT") return `no ${error.path}`;
  return (error.stderr?.trim() || error.message).split("\n").at(-1);
}

/** The path of a nats-server: the machine's own, or else one that is fetched into `tools` once. */
export async function ensureNatsServer({ folders = systemFolders(), tools = TOOLS } = {}) {
  const found = findIn([...folders, tools]);
  if (found) return found;

  mkdirSync(tools, { recursive: true });
  const failures = [];
  for (const [source, fetchInto] of Object.entries(SOURCES)) {
    const scratch = mkdtempSync(join(tools, "fetching-"));
    try {
      const fetched = await fetchInto(scratch);
      await run(fetched, ["--version"]);
      // A rename, so that test files that start together never see half a program.
      renameSync(fetched, join(tools, "nats-server"));
      console.error(`Fetched nats-server (${source}) into ${tools}`);
      return join(tools, "nats-server");
    } catch (error) {
      failures.push(`${source}: ${reasonOf(error)}`);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
    }
  }
  throw new Error(`nats-server is not on PATH and could not be fetched (${failures.join("; ")}).\nInstall it.`);
}

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { unpackDebianPackage } from "./debian-package.js";
import { ROOT } from "./project.js";

/** Debian's is in a folder that only root has on its `PATH`. */
const SYSTEM_FOLDERS = [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), "/usr/sbin"];

/** The path of an nginx: the machine's own, or else Debian's, fetched into `tools` once. */
export async function ensureNginx({ folders = SYSTEM_FOLDERS, tools = join(ROOT, ".tools") } = {}) {
  const kept = join(tools, "nginx");
  const found = [...folders.map((folder) => join(folder, "nginx")), kept].find((file) => existsSync(file));
  if (found) return found;

  mkdirSync(tools, { recursive: true });
  const scratch = mkdtempSync(join(tools, "fetching-"));
  try {
    const fetched = join(await unpackDebianPackage("nginx", scratch), "usr/sbin/nginx");
    execFileSync(fetched, ["-v"], { stdio: "pipe" });
    renameSync(fetched, kept);
    return kept;
  } catch (error) {
    const reason = (String(error.stderr ?? "").trim() || error.message).split("\n").at(-1);
    throw new Error(`nginx is not on PATH and could not be fetched (${reason}).\nInstall it.`, { cause: error });
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

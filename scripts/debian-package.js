import { execFile, execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, delimiter, join } from "node:path";
import { promisify } from "node:util";
import { ROOT } from "./project.js";

/** Debian keeps servers in a folder that only root has on its `PATH`. */
const SYSTEM_FOLDERS = [...(process.env.PATH ?? "").split(delimiter).filter(Boolean), "/usr/sbin"];
const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/**
 * Unpacks a package under `scratch`, with no need for root and no service started, and returns its root folder.
 * `withLibraries` adds those that it needs and the system lacks. `suite` names another release of Debian.
 */
export async function unpackDebianPackage(name, scratch, { suite, withLibraries = false } = {}) {
  const run = (command, ...args) =>
    promisify(execFile)(command, args, { cwd: scratch, timeout: 300_000, maxBuffer: 1 << 24 });
  // Only root may renew the system's lists of packages.
  const settings = [`Dir::State::Lists=${scratch}/lists`, `Dir::Cache=${scratch}`];
  const apt = (...args) => run("apt-get", ...settings.flatMap((line) => ["-o", line]), ...args);
  if (suite) {
    const { stdout } = await run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)");
    const mirror = stdout.split("\n").find((uri) => /\/debian\/?$/.test(uri));
    if (mirror === undefined) throw new Error("apt has no mirror of Debian");
    writeFileSync(join(scratch, "sources.list"), `deb [signed-by=${KEYRING}] ${mirror} ${suite} main\n`);
    settings.push(`Dir::Etc::SourceList=${scratch}/sources.list`, "Dir::Etc::SourceParts=/dev/null");
    // With nothing taken to be installed, the suite's own C library comes too.
    settings.push("Dir::State::status=/dev/null");
  }
  async function downloadByOwnLists() {
    mkdirSync(join(scratch, "lists/partial"), { recursive: true });
    await apt("update");
    const plan = withLibraries ? (await apt("install", "--simulate", "--no-install-recommends", name)).stdout : "";
    await apt("download", name, ...Array.from(plan.matchAll(/^Inst (z?lib\S+)/gm), (match) => match[1]));
  }
  await (suite || withLibraries ? downloadByOwnLists() : run("apt-get", "download", name).catch(downloadByOwnLists));
  for (const file of readdirSync(scratch)) if (file.endsWith(".deb")) await run("dpkg-deb", "-x", file, "root");
  return join(scratch, "root");
}

export const reasonOf = (error) => (String(error.stderr ?? "").trim() || error.message).split("\n").at(-1);

/** The path of a program: the machine's own, or else the one at `path` in a package, fetched into `tools` once. */
export async function ensureDebianProgram(
  { packageName, path, versionFlag },
  { folders = SYSTEM_FOLDERS, tools = join(ROOT, ".tools") } = {},
) {
  const name = basename(path);
  const kept = join(tools, name);
  const found = [...folders.map((folder) => join(folder, name)), kept].find((file) => existsSync(file));
  if (found) return found;

  mkdirSync(tools, { recursive: true });
  const scratch = mkdtempSync(join(tools, "fetching-"));
  try {
    const fetched = join(await unpackDebianPackage(packageName, scratch), path);
    execFileSync(fetched, [versionFlag], { stdio: "pipe" });
    renameSync(fetched, kept);
    return kept;
  } catch (error) {
    const reason = reasonOf(error);
    throw new Error(`${name} is not on PATH and could not be fetched (${reason}).\nInstall it.`, { cause: error });
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

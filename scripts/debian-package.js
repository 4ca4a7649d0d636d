import { execFile } from "node:child_process";
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

/** Unpacks a package under `scratch`, with no need for root and no service started, and returns its root folder. */
export async function unpackDebianPackage(name, scratch) {
  const run = (command, ...args) =>
    promisify(execFile)(command, args, { cwd: scratch, timeout: 300_000, maxBuffer: 1 << 24 });
  await run("apt-get", "download", name).catch(async () => {
    // Only root may renew the system's lists of packages.
    const lists = join(scratch, "lists");
    mkdirSync(join(lists, "partial"), { recursive: true });
    const own = ["-o", `Dir::State::Lists=${lists}`, "-o", `Dir::Cache=${scratch}`];
    await run("apt-get", ...own, "update");
    await run("apt-get", ...own, "download", name);
  });
  const archive = readdirSync(scratch).find((file) => file.endsWith(".deb"));
  await run("dpkg-deb", "-x", archive, "root");
  return join(scratch, "root");
}

// Unpacks Debian's packages, with no need for root and no service started.
import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { Failure } from "./failure.js";
import { progress } from "./progress.js";
import { installOnce, run, TOOLS } from "./tools.js";

const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** @returns {Promise<string>} where the system gets Debian's packages from */
async function debianMirror() {
  const { stdout } = await run("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
  const mirror = stdout.split("\n").find((uri) => /\/debian\/?$/.test(uri));
  if (mirror === undefined) throw new Failure("apt has no mirror of Debian");
  return mirror;
}

/**
 * @param {string} name
 * @param {string | undefined} suite
 * @param {string} root
 */
async function unpack(name, suite, root) {
  progress(`Unpacking ${suite ? `Debian ${suite}'s` : "the system's"} package of ${name}`);
  const downloads = join(root, "downloads");
  mkdirSync(join(downloads, "lists/partial"), { recursive: true });
  // Package lists of our own: the system's may be missing or old, and only root can renew them.
  const settings = [`Dir::State::Lists=${downloads}/lists`, `Dir::Cache=${downloads}`];
  if (suite) {
    writeFileSync(
      join(downloads, "sources.list"),
      `deb [signed-by=${KEYRING}] ${await debianMirror()} ${suite} main\n`,
    );
    settings.push(`Dir::Etc::SourceList=${downloads}/sources.list`, "Dir::Etc::SourceParts=/dev/null");
    // With nothing taken to be installed, the suite's own C library comes too.
    settings.push("Dir::State::status=/dev/null");
  }
  const apt = (...args) => run("apt-get", [...settings.flatMap((line) => ["-o", line]), ...args], { cwd: downloads });
  await apt("update");
  const { stdout: plan } = await apt("install", "--simulate", "--no-install-recommends", name);
  await apt("download", name, ...Array.from(plan.matchAll(/^Inst (z?lib\S+)/gm), (match) => match[1]));
  for (const archive of readdirSync(downloads).filter((file) => file.endsWith(".deb"))) {
    await run("dpkg-deb", ["-x", join(downloads, archive), root]);
  }
  rmSync(downloads, { recursive: true });
}

/**
 * Unpacks a server's package, and the libraries that it needs and the system lacks.
 * @param {string} name
 * @param {string} [suite] a release of Debian, if not the system's own packages
 * @returns {Promise<string[]>} the command that runs it
 */
export async function fromDebian(name, suite) {
  const root = join(TOOLS, suite ? `${name}-${suite}` : name);
  await installOnce(root, name, () => unpack(name, suite, root));
  const paths = readdirSync(root, { recursive: true });
  const matching = (pattern) => paths.filter((path) => pattern.test(path)).map((path) => join(root, path));
  const libraries = matching(/^(usr\/)?lib\/[^/]+-linux-\w+$/).join(delimiter);
  const [loader] = matching(/^(usr\/)?lib\/[^/]+\/ld-linux[^/]+$/);
  const program = join(root, "usr/sbin", name);
  return loader ? [loader, "--library-path", libraries, program] : ["env", `LD_LIBRARY_PATH=${libraries}`, program];
}
